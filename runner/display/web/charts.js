// Draws the charts of charts/marks.py with Plotly.
"use strict";

const INK = "#1f2937";
const REACH = 15; // pixels from a line within which a click chooses it

// Undoes packing.py. Gives a function from an object's address to the object.
async function unpack() {
  const bytesOf = id => {
    const text = atob(document.getElementById(id).textContent);
    const bytes = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
    return bytes;
  };
  const arrays = bytesOf("arrays").buffer;
  const stream = new Blob([bytesOf("objects")]).stream().pipeThrough(new DecompressionStream("deflate"));
  const lines = (await new Response(stream).text()).split("\n");

  function revive(_, value) {
    if (!Array.isArray(value?.array)) return value;
    const [start, width, rows, columns] = value.array;
    const bytes = arrays.slice(start, start + width * rows * (columns ?? 1));
    const stored = width === 4 ? new Float32Array(bytes) : new Float64Array(bytes);
    const numbers = Array.from(stored, number => (Number.isFinite(number) ? number : null));
    if (columns === undefined) return numbers;
    return Array.from({ length: rows }, (_, row) => numbers.slice(row * columns, (row + 1) * columns));
  }
  return line => JSON.parse(lines[line], revive);
}

function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children); // a string becomes text, never HTML
  return made;
}

// Plotly reads its labels as HTML.
function asText(label) {
  return label.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function clipped(label, most) {
  return asText(label.length <= most ? label : `${label.slice(0, most - 1)}…`);
}

function brief(number) {
  if (number === null) return "not finite";
  const size = Math.abs(number);
  if (size && (size < 1e-4 || size >= 1e7)) return Number(number.toPrecision(3)).toExponential();
  return String(size >= 1e4 ? Math.round(number) : Number(number.toPrecision(4)));
}

function scaleOf(colours) {
  return colours.map((colour, i) => [i / (colours.length - 1), colour]);
}

function namedTicks(axis, most) {
  const places = Object.keys(axis.names).map(Number);
  const shown = places.filter((_, i) => i % Math.ceil(places.length / most) === 0);
  return { tickvals: shown, ticktext: shown.map(place => clipped(axis.names[place], 18)) };
}

function axisLayout(axis, mostNames) {
  const layout = {
    title: { text: clipped(axis.title, 44), standoff: 8 },
    type: axis.log ? "log" : "linear",
    range: [axis.low, axis.high].map(end => (axis.log ? Math.log10(end) : end)),
    gridcolor: "#edf0f4", linecolor: "#c3cad4", showline: true, zeroline: false,
    automargin: true, exponentformat: "e", minexponent: 5, nticks: 7, ticks: "", tickangle: 0,
  };
  if (axis.names) return { ...layout, ...namedTicks(axis, mostNames) };
  if (axis.log) return { ...layout, ...logTicks(axis, mostNames) };
  return axis.whole && axis.high - axis.low < 7 ? { ...layout, dtick: 1 } : layout;
}

function logTicks(axis, most) {
  const [low, high] = [Math.floor(Math.log10(axis.low)), Math.ceil(Math.log10(axis.high))];
  const multiples = 3 * Math.log10(axis.high / axis.low) < Math.min(most, 10) ? [1, 2, 5] : [1];
  const ticks = [];
  for (let power = low; power <= high; power += Math.ceil((high - low) / Math.min(most + 1, 8))) {
    ticks.push(...multiples.map(multiple => multiple * 10 ** power));
  }
  const tickvals = ticks.filter(tick => axis.low <= tick && tick <= axis.high);
  return { tickvals, ticktext: tickvals.map(brief) };
}

function colourBar({ axis, colours }) {
  const onScale = value => (axis.log ? Math.log10(value) : value);
  const ticks = axis.names ? namedTicks(axis, 10) : axis.log ? logTicks(axis, 8) : {};
  if (axis.log) ticks.tickvals = ticks.tickvals.map(onScale);
  const title = { text: clipped(axis.title, 36), side: "right" };
  const [cmin, cmax] = [onScale(axis.low), onScale(axis.high)];
  const colorbar = { ...ticks, title, exponentformat: "e", thickness: 10, outlinewidth: 0, xpad: 6, ypad: 0 };
  const marker = { color: [cmin], cmin, cmax, colorscale: scaleOf(colours), colorbar };
  return { x: [null], y: [null], mode: "markers", marker, hoverinfo: "skip" };
}

// For each kind of mark, its Plotly traces.
const TRACES = {
  Line: (mark, chart) => [{
    x: mark.x, y: mark.y, mode: mark.dotted ? "lines+markers" : "lines", opacity: mark.opacity,
    line: { color: mark.colour, width: mark.width, dash: mark.dashed ? "dash" : "solid", simplify: false },
    marker: { size: 3 + mark.width },
    ...(mark.dashed ? { hoverinfo: "skip" } : hovering(mark, chart)),
  }],
  Dots: (mark, chart) => [{
    type: chart.z ? "scatter3d" : "scatter", x: mark.x, y: mark.y, z: mark.z, mode: "markers",
    marker: {
      color: mark.colour, symbol: mark.shape, size: chart.z ? mark.size / 2 : mark.size,
      opacity: mark.opacity, line: { color: mark.ring ?? INK, width: mark.ring ? 2 : mark.shape === "star" ? 1 : 0 },
    },
    ...(mark.ring ? { hoverinfo: "skip" } : hovering(mark, chart)),
  }],
  Contours: mark => [{
    type: "contour", x: mark.x, y: mark.y, z: mark.z, colorscale: scaleOf(mark.colours),
    contours: { start: 1, end: mark.bands - 1, size: 1 }, line: { color: "#9fb0c7", width: 0.5 },
    showscale: false, hoverinfo: "skip",
  }],
  Region: mark => [{
    type: "contour", x: mark.x, y: mark.y, z: mark.z,
    contours: { start: 0, end: 0, size: 1 }, autocontour: false, showscale: false,
    colorscale: scaleOf([`${mark.colour}00`, `${mark.colour}24`]),
    line: { color: INK, width: mark.outlined ? 1.5 : 0 }, hoverinfo: "skip",
  }],
  Cells: (mark, chart) => [{
    type: "heatmap", z: mark.z, zmin: 0, zmax: 1, colorscale: scaleOf(chart.bar.colours),
    showscale: false, hoverongaps: false, hoverinfo: "text", customdata: mark.runs,
    text: mark.runs.map(row => row.map(run => hoverText(chart, run))),
    xgap: mark.z[0].length < 40 ? 1 : 0, ygap: mark.z.length < 40 ? 1 : 0,
  }],
  Mesh: mark => [{
    type: "surface", x: mark.x, y: mark.y, z: mark.z, opacity: 0.35, showscale: false,
    colorscale: scaleOf([mark.colour, mark.colour]), hoverinfo: "skip",
  }],
};

function hoverText(chart, run) {
  return run === null ? "" : chart.describe(run).map(line => clipped(line, 60)).join("<br>");
}

// A dot that stands for a run says which. In a chart without runs, a mark gives its coordinates.
function hovering(mark, chart) {
  if (mark.runs && mark.kind === "Dots") {
    return { customdata: mark.runs, hoverinfo: "text", text: mark.runs.map(run => hoverText(chart, run)) };
  }
  if (chart.marks.some(other => other.runs)) return { hoverinfo: "skip" }; // or it would take their clicks
  const place = (axis, value) => `${clipped(axis.title, 30)}: ${asText(axis.names?.[Math.round(value)] ?? brief(value))}`;
  const lines = i => ["x", "y", "z"].filter(name => mark[name]).map(name => place(chart[name], mark[name][i]));
  return { hoverinfo: "text", text: mark.x.map((_, i) => lines(i).join("<br>")) };
}

// The run whose line passes nearest to the pointer. Plotly would look only at the lines' points.
function lineAt(plot, chart, { clientX, clientY }) {
  const lines = chart.marks.filter(mark => mark.kind === "Line" && mark.runs);
  if (!lines.length) return null;
  const box = plot.querySelector(".nsewdrag").getBoundingClientRect();
  if (clientX < box.left || clientX > box.right || clientY < box.top || clientY > box.bottom) return null;
  const share = ({ type, range: [low, high] }, value) => ((type === "log" ? Math.log10(value) : value) - low) / (high - low);
  let [nearest, least] = [null, REACH];
  for (const { x, y, runs } of lines) {
    const fromPointer = i => [
      box.left + box.width * share(plot.layout.xaxis, x[i] ?? NaN) - clientX,
      box.bottom - box.height * share(plot.layout.yaxis, y[i] ?? NaN) - clientY,
    ];
    for (let i = 1; i < x.length; i++) {
      const distance = distanceToSegment(fromPointer(i - 1), fromPointer(i));
      if (distance < least) [nearest, least] = [runs[i], distance];
    }
  }
  return nearest;
}

// From the origin.
function distanceToSegment([x0, y0], [x1, y1]) {
  const [dx, dy] = [x1 - x0, y1 - y0];
  const along = Math.max(0, Math.min(1, -(x0 * dx + y0 * dy) / (dx * dx + dy * dy)));
  return Math.hypot(x0 + along * dx, y0 + along * dy);
}

const SWATCHES = {
  circle: "●", square: "■", diamond: "◆", star: "★", x: "✕", "triangle-up": "▲", "triangle-down": "▼",
};

// In HTML, under the plot, where it wraps on a narrow screen and hides no data.
function legendOf(chart) {
  const entries = new Map();
  for (const mark of chart.marks.filter(mark => mark.label && !entries.has(mark.label))) {
    const swatch = element("i", "", SWATCHES[mark.shape] ?? (mark.dashed ? "╌╌" : "━"));
    const shades = new Set([mark.colour].flat());
    swatch.style.color = shades.size === 1 ? [...shades][0] : "#8a94a3";
    entries.set(mark.label, element("span", "", swatch, mark.label));
  }
  return entries.values();
}

function layoutOf(chart, width) {
  const layout = {
    font: { family: "system-ui, sans-serif", size: 12, color: "#5b6675" },
    margin: { l: 52, r: 10, t: 8, b: 42 }, showlegend: false, hovermode: "closest",
    hoverlabel: { bgcolor: "#fff", bordercolor: "#c3cad4", font: { color: INK }, align: "left" },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger scrolls the page
  };
  if (!chart.x) return { ...layout, xaxis: { visible: false }, yaxis: { visible: false } };
  const longest = Math.max(1, ...Object.values(chart.x.names ?? ["0.001"]).map(name => Math.min(18, name.length)));
  const xaxis = axisLayout(chart.x, Math.max(2, Math.floor((width - 140) / (7 * longest + 12))));
  const yaxis = axisLayout(chart.y, 16);
  if (!chart.z) return { ...layout, xaxis, yaxis, uirevision: chart.y.title }; // keeps a zoom
  const camera = { eye: { x: 1.25, y: -1.75, z: 0.55 }, center: { z: -0.2 } };
  const scene = { xaxis, yaxis, zaxis: axisLayout(chart.z, 8), camera, aspectmode: "cube", dragmode: "turntable" };
  return { ...layout, scene, uirevision: "kept", margin: { l: 0, r: 0, t: 0, b: 0 } };
}

// Shows the charts in a container, reusing its figures. `runs` can describe and choose a run.
function showCharts(container, charts, runs) {
  const figures = [...container.querySelectorAll("figure")];
  for (const spare of figures.splice(charts.length)) {
    Plotly.purge(spare.querySelector(".plot"));
    spare.remove();
  }
  while (figures.length < charts.length) {
    const parts = [element("h3"), ...["plot", "note", "tip", "legend"].map(name => element("div", name))];
    figures.push(container.appendChild(element("figure", "card", ...parts, element("figcaption"))));
  }
  charts.forEach((chart, i) => showChart(figures[i], { ...chart, describe: runs?.describe }, runs));
}

function showChart(figure, chart, runs) {
  const [title, plot, note, tip, legend, caption] = figure.children;
  [title.textContent, note.textContent, caption.textContent] = [chart.title, chart.note, chart.caption];
  legend.replaceChildren(...legendOf(chart));
  const traces = chart.marks.flatMap(mark => TRACES[mark.kind](mark, chart));
  if (chart.bar) traces.push(colourBar(chart.bar));
  const isNew = !plot.data;
  const layout = { ...layoutOf(chart, plot.clientWidth), width: plot.clientWidth, height: plot.clientHeight };
  Plotly.react(plot, traces, layout, { displayModeBar: false, scrollZoom: false, showTips: false });
  plot.onmousemove = event => {
    const run = lineAt(plot, chart, event);
    tip.textContent = run === null ? "" : runs.describe(run, true).join("\n");
  };
  plot.onmouseleave = () => (tip.textContent = "");
  plot.onclick = event => {
    const run = lineAt(plot, chart, event);
    if (run !== null) runs.choose(run);
  };
  if (!isNew) return;
  plot.on("plotly_click", ({ points: [point] }) => Number.isInteger(point.customdata) && runs.choose(point.customdata));
  new ResizeObserver(() => {
    const [width, height] = [plot.clientWidth, plot.clientHeight];
    if (width && plot.layout && width !== plot.layout.width) Plotly.relayout(plot, { width, height });
  }).observe(plot);
}
