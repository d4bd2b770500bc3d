// The panel of the chosen run: its diagnosis, its tables, and its charts at any time.
"use strict";

const REPLAY_MS = 6000;
const FEW_ROWS = 25;
const LINKS = { identity: z => z, exp: Math.exp, sigmoid: z => 1 / (1 + Math.exp(-z)) };

function paragraph(line) {
  const command = line.trim().match(/^Try: (.*)/s);
  return command ? element("p", "try", "Try: ", element("code", "", command[1])) : element("p", "", line);
}

function tableCard({ title, header, rows, shaded }) {
  const body = rows.map(([name, ...cells]) => {
    const total = cells.reduce((sum, cell) => sum + Number(cell), 0);
    const made = cells.map(cell => element("td", "", cell));
    if (shaded && total) {
      made.forEach((cell, i) => (cell.style.background = `rgb(43 108 176 / ${(0.4 * cells[i]) / total})`));
    }
    return element("tr", "", element("td", "", name), ...made);
  });
  const head = element("tr", "", ...header.map(name => element("th", "", name)));
  const table = element("table", "", element("thead", "", head), element("tbody", "", ...body));
  return element("div", "card", element("h3", "", title), element("div", "scroll", table));
}

function line(x, y, colour, more) {
  return { kind: "Line", x, y, colour, width: 2.5, opacity: 1, ...more };
}

function withMarks(chart, ...more) {
  return { ...chart, marks: [...chart.marks, ...more] };
}

class RunPanel {
  constructor(root, colour) {
    Object.assign(this, { root, colour });
    this.slider = root.querySelector(".time input");
    this.button = root.querySelector(".play");
    this.slider.oninput = () => {
      this.stop();
      this.draw();
    };
    this.button.onclick = () => (this.replay ? this.stop() : this.play());
  }

  show(run) {
    const find = selector => this.root.querySelector(selector);
    this.stop();
    Object.assign(this, { charts: run.charts, unit: run.unit });
    find(".unit").textContent = this.slider.ariaLabel = run.unit;
    this.times = run.charts.loss[0]?.marks[0]?.x ?? [];
    find(".about").className = `card about ${run.status}`;
    find("h2").textContent = run.values || run.name;
    find(".name").textContent = `In the folder ${run.name}`;
    find(".diagnosis").replaceChildren(...run.lines.map(paragraph));
    find(".tables").replaceChildren(...run.tables.map(tableCard));
    find(".time").hidden = !(this.path || Object.keys(run.charts.frames).length);
    find(".controls").hidden = find(".time").hidden && !find(".keys").children.length;
    this.slider.max = this.times.length - 1;
    this.slider.value = this.slider.max;
    this.draw();
  }

  get path() {
    return this.charts.path[0]?.marks.find(mark => mark.role === "path");
  }

  draw() {
    const { loss, fit, path, metrics } = this.charts;
    const row = Number(this.slider.value);
    const time = this.times[row];
    const atEnd = row >= this.times.length - 1;
    this.root.querySelector(".time output").textContent = time?.toLocaleString("en");
    const cursor = chart => {
      if (atEnd || !chart.y) return chart;
      return withMarks(chart, line([time, time], [chart.y.low, chart.y.high], this.colour, { width: 1, dashed: true }));
    };
    showCharts(this.root.querySelector(".charts"), [
      ...path.map(chart => this.pathUpTo(chart, row)),
      ...fit.map(chart => (atEnd ? chart : this.fitAt(chart, row))),
      ...[...loss, ...metrics].map(cursor),
    ]);
  }

  pathUpTo(chart, row) {
    const whole = this.path;
    if (!whole) return chart;
    const [x, y] = [whole.x.slice(0, row + 1), whole.y.slice(0, row + 1)];
    const end = chart.marks.at(-1); // the dot at the path's end
    const marks = chart.marks.slice(0, -1).flatMap(mark =>
      mark === whole ? [{ ...whole, opacity: 0.15, label: "" }, { ...whole, x, y }] : [mark]);
    return { ...chart, marks: [...marks, { ...end, x: x.slice(-1), y: y.slice(-1) }] };
  }

  // The line that the path's weight and bias give, or else the nearest frame that was stored.
  fitAt(chart, row) {
    const { link, frames } = this.charts;
    const time = this.times[row];
    if (!link || !chart.x || !(row < this.path?.x.length)) {
      return frames[Object.keys(frames).findLast(each => Number(each) <= time)] ?? chart;
    }
    const [weight, bias] = [this.path.x[row], this.path.y[row]];
    const x = Array.from({ length: 101 }, (_, i) => chart.x.low + (i / 100) * (chart.x.high - chart.x.low));
    const y = x.map(input => LINKS[link](weight * input + bias));
    const inView = Math.max(...y) > chart.y.low && Math.min(...y) < chart.y.high;
    return {
      ...chart,
      title: `The fit after ${time.toLocaleString("en")} ${this.unit}${time === 1 ? "" : "s"}`,
      note: inView ? "" : "The model's line lies outside this range.",
      marks: [...chart.marks.filter(mark => mark.role !== "model"), line(x, y, this.colour, { label: "model", role: "model" })],
    };
  }

  // From where the slider stands. A long history goes slowly at first, where a model moves fastest.
  play() {
    const last = (this.path?.x ?? this.times).length - 1; // a diverging path ends early
    const power = last > FEW_ROWS ? 2 : 1;
    const played = this.slider.value < last ? (this.slider.value / last) ** (1 / power) : 0;
    const start = performance.now() - played * REPLAY_MS;
    const step = () => {
      const share = Math.min(1, (performance.now() - start) / REPLAY_MS);
      this.slider.value = Math.round(last * share ** power);
      this.draw();
      if (share < 1) this.replay = requestAnimationFrame(step);
      else this.stop();
    };
    this.button.textContent = "❚❚";
    step();
  }

  stop() {
    cancelAnimationFrame(this.replay);
    this.replay = null;
    this.button.textContent = "▶";
  }
}
