// A pane shows one step of one trace: its board, annotations and messages.
const CATEGORY_BY_KIND = new Map([["ask", "advice"], ["advice", "advice"], ["opponent", "prediction"], ["prediction", "prediction"]]);
const MAX_UNGROUPED_MESSAGES = 2;

function createPane() {
  return getById("pane").content.firstElementChild.cloneNode(true);
}

function renderPane(pane, trace, step, hiddenLayers) {
  const query = (selector) => pane.querySelector(selector);
  const index = Math.min(step, trace.moments.length - 1);
  const { shapes, sentences: annotations, messages } = trace.moments[index];
  const openGroups = new Set([...pane.querySelectorAll(".group[open]")].map((group) => group.dataset.name));
  query(".title").textContent = query(".details-title").textContent = `${content.lanes[trace.lane].name}, ${trace.name}`;
  query(".summary").textContent = trace.summary;
  query(".tick").textContent = annotations.length ? `What happens in tick ${formatNumber(trace.tick + index)}` : "How it ended";
  query(".command code").textContent = `memefield replay RUN ${trace.options}`;
  pane.classList.toggle("no-board", !shapes.length);
  query(".board").setAttribute("viewBox", trace.box.join(" "));
  query(".board").replaceChildren(...shapes.filter(([layer]) => !hiddenLayers.has(layer)).map(drawShape));
  query(".annotations").replaceChildren(...(annotations.length ? annotations : [["move", trace.summary, []]]).map(createAnnotationItem));
  query(".messages").replaceChildren(...(messages.length ? createMessageGroups(messages, openGroups) : [createElement("p", "other", "None")]));
}

function createAnnotationItem([category, text, details]) {
  const paragraphs = details.map((detail) => createElement("p", "", detail));
  return createElement("li", category, paragraphs.length ? createDetails("", [text], ...paragraphs) : text);
}

// Advice and predictions are listed individually. The world's messages are collapsed into a group,
// as is any other kind with more than MAX_UNGROUPED_MESSAGES.
function createMessageGroups(messages, openGroups) {
  const groups = new Map();
  for (const message of messages) {
    const name = message.world ? "to and from the world" : message.kind;
    groups.set(name, groups.get(name) ?? []).get(name).push(message);
  }
  return [...groups].flatMap(([name, group]) => {
    if (!group[0].world && (CATEGORY_BY_KIND.has(name) || group.length <= MAX_UNGROUPED_MESSAGES)) return group.map(createMessageItem);
    const byteCount = group.reduce((sum, message) => sum + message.bytes, 0);
    const heading = [createElement("span", "", `${name} (${group.length})`), createElement("span", "bytes", `${formatNumber(byteCount)} B`)];
    const details = createDetails("group", heading, ...group.map(createMessageItem));
    details.dataset.name = name;
    return Object.assign(details, { open: openGroups.has(name) });
  });
}

function createMessageItem({ kind, route, fate: deliveryStatus, bytes, rows }) {
  const heading = [
    createElement("span", `kind ${CATEGORY_BY_KIND.get(kind) ?? ""}`, kind),
    createElement("span", "other", `${route} `, createElement("b", "lost", deliveryStatus)),
    createElement("span", "bytes", `${formatNumber(bytes)} B`),
  ];
  return createDetails("message", heading, ...rows.map((fields) => createElement("p", "", fields.join("\n"))));
}
