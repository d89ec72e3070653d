// Decodes the embedded content, and creates DOM and SVG elements.
// Text from the log reaches the page only as text nodes or attribute values, never as markup.
const getById = (id) => document.getElementById(id);
const formatNumber = (number) => number.toLocaleString("en");

const compressed = Uint8Array.from(atob(getById("content").textContent), (character) => character.charCodeAt(0));
const decompressed = new Blob([compressed]).stream().pipeThrough(new DecompressionStream("gzip"));
const content = await new Response(decompressed).json();
// Each has `moments`, its steps, and `field`, which is equal for traces with the same initial state.
const traces = content.stories;

function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

const createButton = (onclick, ...children) => Object.assign(createElement("button", "", ...children), { onclick });
const setPressed = (button, isPressed) => button.setAttribute("aria-pressed", isPressed);
const createDetails = (className, heading, ...children) =>
  createElement("details", className, createElement("summary", "", ...heading), ...children);

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function drawShape([layer, primitive, colour, points, size, text]) {
  const [x, y] = points[0];
  if (primitive === "image") {
    const [width, height] = [points[1][0] - x, points[1][1] - y];
    return createSvgElement("image", { x, y, width, height, href: content.images[text], "data-layer": layer });
  }
  const [tag, attributes] = {
    polygon: ["polygon", { points, fill: colour }],
    line: ["polyline", { points, fill: "none", stroke: colour, "stroke-width": size }],
    disc: ["circle", { cx: x, cy: y, r: size, fill: colour }],
    ring: ["circle", { cx: x, cy: y, r: size, fill: "none", stroke: colour, class: "ring" }],
    // Scaled down from 20px, because browsers round or reject a font size of half a pixel.
    text: ["text", { fill: colour, transform: `translate(${x} ${y}) scale(${size / 20})` }],
  }[primitive];
  return createSvgElement(tag, { ...attributes, "data-layer": layer }, text);
}
