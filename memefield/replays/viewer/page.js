// The page's controls, navigation and playback.
const PLAYBACK_INTERVAL_MS = 900;
const hiddenLayers = new Set();
const panes = [createPane(), createPane()];
let state = parseHash(location.hash);
let playbackTimer = null;

// Changing the episode pushes a history entry, so that Back undoes it. Changing the step does not.
function navigate(changes) {
  pausePlayback();
  state = clampStep({ ...state, ...changes });
  if (formatHash(state) !== location.hash) history.pushState(null, "", formatHash(state));
  renderPage();
}

function setStep(step) {
  state = clampStep({ ...state, step });
  renderStep();
}

// Browsers rate-limit URL changes, so a drag or a held key calls this only when it ends.
const updateUrl = () => history.replaceState(null, "", formatHash(state));

function seekStep(step) {
  pausePlayback();
  setStep(step);
}

function seekStepAndUpdateUrl(step) {
  seekStep(step);
  updateUrl();
}

// If the comparison has the same initial state as the current trace, it changes to a match of the new trace.
function selectTrace(trace, filter = state.filter) {
  let { comparison } = state;
  if (findMatchingTraces(state.trace).includes(comparison)) {
    const matches = findMatchingTraces(trace);
    comparison = [comparison.lane, state.trace.lane].map((lane) => matches.find((match) => match.lane === lane)).find(Boolean);
  }
  navigate({ trace, filter, comparison, step: trace === state.trace ? state.step : 0 });
}

function selectFilter(filter) {
  selectTrace(filters.get(filter)(state.trace) ? state.trace : filterTraces(filter)[0], filter);
}

// The element `offset` positions after `item`, wrapping around.
const getNext = (list, item, offset = 1) => list.at((list.indexOf(item) + offset) % list.length);
const getCurrentLaneTraces = () => filterTraces(state.filter).filter((trace) => trace.lane === state.trace.lane);

function pausePlayback() {
  clearInterval(playbackTimer);
  playbackTimer = null;
  getById("play").textContent = "Play";
}

function togglePlayback() {
  if (playbackTimer) return pausePlayback();
  if (state.step === getLastStep(state)) seekStepAndUpdateUrl(0);
  getById("play").textContent = "Pause";
  playbackTimer = setInterval(() => {
    setStep(state.step + 1);
    updateUrl();
    if (state.step === getLastStep(state)) pausePlayback();
  }, PLAYBACK_INTERVAL_MS);
}

function toggleLayer(layer) {
  if (!hiddenLayers.delete(layer)) hiddenLayers.add(layer);
  renderStep();
}

function renderStep() {
  getVisibleTraces(state).forEach((trace, index) => renderPane(panes[index], trace, state.step, hiddenLayers));
  for (const [layer, button] of layerButtons) setPressed(button, !hiddenLayers.has(layer));
  getById("seek").value = state.step;
  getById("step").textContent = `step ${state.step} of ${getLastStep(state)}`;
}

function renderPage() {
  const { filter, trace, comparison } = state;
  const filteredTraces = filterTraces(filter);
  const matches = findMatchingTraces(trace);
  for (const [name, button] of filterButtons) setPressed(button, name === filter);
  for (const [buttonTrace, button] of traceButtons) {
    setPressed(button, buttonTrace === trace);
    button.hidden = !filteredTraces.includes(buttonTrace);
    button.classList.toggle("compared", buttonTrace === comparison);
  }
  traceButtons.get(trace).scrollIntoView({ block: "nearest" });
  getById("episode").replaceChildren(...createOptionGroups(filteredTraces));
  getById("episode").value = trace.id;
  getById("comparison").value = comparison?.id ?? "";
  getById("early-late").hidden = getCurrentLaneTraces().length < 2;
  getById("next-match").hidden = !matches.some((match) => match !== comparison);
  getById("match-note").hidden = !matches.includes(comparison);
  getById("close-comparison").hidden = panes[1].hidden = !comparison;
  document.body.classList.toggle("two-panes", Boolean(comparison));
  getById("seek").max = getLastStep(state);
  getById("marks").replaceChildren(...getVisibleTraces(state).map(createMarkerRow));
  renderStep();
}

function createMarkerRow(trace) {
  const stacks = trace.moments.flatMap(({ marks }, step) => {
    if (!marks.length) return [];
    const stack = createElement("span", "", ...marks.map(([category]) => createElement("i", `mark ${category}`)));
    stack.style.left = `${100 * step / (getLastStep(state) || 1)}%`;
    return Object.assign(stack, { title: marks.map(([, text]) => text).join("\n"), onclick: () => seekStepAndUpdateUrl(step) });
  });
  return createElement("div", "", ...stacks);
}

// One <optgroup> per lane.
function createOptionGroups(listedTraces) {
  return content.lanes.map(({ name }, lane) => {
    const laneTraces = listedTraces.filter((trace) => trace.lane === lane);
    const options = laneTraces.map((trace) => new Option(`${trace.name}: ${trace.outcomes.join(", ") || "cut short"}`, trace.id));
    return Object.assign(createElement("optgroup", "", ...options), { label: name });
  });
}

function createTraceButton(trace) {
  const tags = trace.outcomes.map((outcome) => createElement("span", outcome === content.outcomes[0] ? "good" : "bad", outcome));
  if (!tags.length) tags.push(createElement("span", "other", "cut short"));
  if (trace.advised) tags.push(createElement("span", "advice", "advice"));
  return createButton(() => selectTrace(trace), trace.name, createElement("small", "", ...tags));
}

function createFilterButton(name) {
  const label = { all: "whole sample", advice: "with advice" }[name] ?? name;
  return createButton(() => selectFilter(name), `${label} `, createElement("span", "other", filterTraces(name).length));
}

function createSampleNote() {
  const { lanes, lanesInAll: totalLaneCount } = content;
  const laneClause = totalLaneCount > lanes.length ? `, in ${lanes.length} of ${formatNumber(totalLaneCount)} lanes` : "";
  const sampleSizes = [...new Set(lanes.map((lane) => lane.sample))].join(" or ") + (lanes.length > 1 ? " for each lane" : "");
  return [createElement("b", "", `A sample: ${sampleSizes}${laneClause}.`), " These counts are not the run's rates."];
}

const filterButtons = new Map([...filters.keys()].map((name) => [name, createFilterButton(name)]));
const traceButtons = new Map(traces.map((trace) => [trace, createTraceButton(trace)]));
const layerButtons = new Map(content.layers.map((layer) =>
  [layer, createButton(() => toggleLayer(layer), createElement("kbd", "", layer[0]), ` ${layer}`)]));

// Key -> a function that returns the target step.
const seekKeys = new Map([
  ["ArrowRight", () => state.step + 1],
  ["ArrowLeft", () => state.step - 1],
  ["Home", () => 0],
  ["End", () => getLastStep(state)],
  ...Array.from({ length: 10 }, (_, digit) => [`${digit}`, () => Math.round(getLastStep(state) * digit / 10)]),
]);
const keyHandlers = new Map([
  [" ", togglePlayback],
  ["ArrowDown", () => selectTrace(getNext(filterTraces(state.filter), state.trace))],
  ["ArrowUp", () => selectTrace(getNext(filterTraces(state.filter), state.trace, -1))],
  ["o", () => selectFilter(getNext([...filters.keys()], state.filter))],
  ...content.layers.map((layer) => [layer[0], () => toggleLayer(layer)]),
  ...[...seekKeys].map(([key, getStep]) => [key, (isRepeat) => (isRepeat ? seekStep : seekStepAndUpdateUrl)(getStep())]),
]);

document.onkeydown = (event) => {
  const { key, target } = event;
  const isHandledByTarget = (key === " " && target.closest("button, summary")) || (target.closest("select") && !/^Arrow(Left|Right)/.test(key));
  if (!keyHandlers.has(key) || isHandledByTarget || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  keyHandlers.get(key)(event.repeat);
};
document.onkeyup = ({ key }) => { if (seekKeys.has(key) && formatHash(state) !== location.hash) updateUrl(); };
window.onpopstate = () => {
  pausePlayback();
  state = parseHash(location.hash);
  renderPage();
};
getById("play").onclick = togglePlayback;
getById("previous-step").onclick = () => seekStepAndUpdateUrl(state.step - 1);
getById("next-step").onclick = () => seekStepAndUpdateUrl(state.step + 1);
getById("seek").oninput = ({ target }) => seekStep(Number(target.value));
getById("seek").onchange = updateUrl;
getById("episode").onchange = ({ target }) => selectTrace(findTrace(target.value));
getById("comparison").onchange = ({ target }) => navigate({ comparison: findTrace(target.value) });
getById("close-comparison").onclick = () => navigate({ comparison: undefined });
getById("early-late").onclick = () => navigate({ trace: getCurrentLaneTraces()[0], comparison: getCurrentLaneTraces().at(-1), step: 0 });
getById("next-match").onclick = () => navigate({ comparison: getNext(findMatchingTraces(state.trace), state.comparison) });

document.title = `${content.name} · Memefield replay`;
getById("name").textContent = content.name;
getById("warning").textContent = content.caveat;
getById("guide").append(content.guide);
getById("sample").append(...createSampleNote());
getById("filters").append(...filterButtons.values());
getById("layers").append(...layerButtons.values());
getById("panes").append(...panes);
getById("comparison").append(new Option("nothing", ""), ...createOptionGroups(traces));
getById("comparison-controls").hidden = traces.length < 2;
getById("episodes").append(...content.lanes.flatMap(({ name, sample }, lane) => [
  createElement("h3", "", name, createElement("small", "", sample)),
  ...traces.filter((trace) => trace.lane === lane).map((trace) => traceButtons.get(trace)),
]));
getById("legend").append(...content.legend.map(([label, shapes]) =>
  createElement("li", "", createSvgElement("svg", { viewBox: "-.05 -.05 1.1 1.1", "aria-hidden": true }, ...shapes.map(drawShape)), label)));
renderPage();
