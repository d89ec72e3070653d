// The view state: the filter, the trace, an optional comparison trace, and the step index.
// The URL fragment encodes all of it.
const filters = new Map([
  ["all", () => true],
  ["advice", (trace) => trace.advised],
  ...content.outcomes.map((outcome) => [outcome, (trace) => trace.outcomes.includes(outcome)]),
].filter(([, predicate]) => traces.some(predicate)));

const filterTraces = (filter) => traces.filter(filters.get(filter));
const findTrace = (id) => traces.find((trace) => trace.id === id);
// The traces of other lanes that have the same initial state.
const findMatchingTraces = (trace) => traces.filter((other) => other.field === trace.field && other.lane !== trace.lane);
const getVisibleTraces = ({ trace, comparison }) => (comparison ? [trace, comparison] : [trace]);
const getLastStep = (state) => Math.max(...getVisibleTraces(state).map((trace) => trace.moments.length - 1));
const clampStep = (state) => ({ ...state, step: Math.max(0, Math.min(state.step, getLastStep(state))) });

// Without a fragment, the page opens on the first lane's last trace that has a match, if any.
function parseHash(hash) {
  const parameters = new URLSearchParams(hash.slice(1));
  const trace = findTrace(parameters.get("episode"))
    ?? traces.findLast((candidate) => candidate.lane === 0 && findMatchingTraces(candidate).length)
    ?? traces[0];
  const comparison = parameters.has("episode") ? findTrace(parameters.get("beside")) : findMatchingTraces(trace)[0];
  const filter = filters.get(parameters.get("filter"))?.(trace) ? parameters.get("filter") : "all";
  return clampStep({ filter, trace, comparison, step: parseInt(parameters.get("tick"), 10) - trace.tick || 0 });
}

function formatHash({ filter, trace, comparison, step }) {
  const parameters = {
    episode: trace.id,
    tick: trace.tick + step,
    ...(comparison && { beside: comparison.id }),
    ...(filter !== "all" && { filter }),
  };
  return `#${new URLSearchParams(parameters)}`;
}
