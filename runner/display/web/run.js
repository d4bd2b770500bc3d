// The panel of the chosen run: its diagnosis, its tables, and its charts at any epoch.
"use strict";

const REPLAY_MS = 6000;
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
    this.slider = root.querySelector(".epoch input");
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
    this.charts = run.charts;
    this.epochs = run.charts.loss[0]?.marks[0]?.x ?? [];
    find(".about").className = `card about ${run.status}`;
    find("h2").textContent = run.values || run.name;
    find(".name").textContent = `In the folder ${run.name}`;
    find(".diagnosis").replaceChildren(...run.lines.map(paragraph));
    find(".tables").replaceChildren(...run.tables.map(tableCard));
    find(".epoch").hidden = !(this.path || Object.keys(run.charts.frames).length);
    find(".controls").hidden = find(".epoch").hidden && !find(".keys").children.length;
    this.slider.max = this.epochs.length - 1;
    this.slider.value = this.slider.max;
    this.draw();
  }

  get path() {
    return this.charts.path[0]?.marks.find(mark => mark.role === "path");
  }

  draw() {
    const { loss, fit, path, metrics } = this.charts;
    const row = Number(this.slider.value);
    const epoch = this.epochs[row];
    const atEnd = row >= this.epochs.length - 1;
    this.root.querySelector(".epoch output").textContent = epoch?.toLocaleString("en");
    const cursor = chart => {
      if (atEnd || !chart.y) return chart;
      return withMarks(chart, line([epoch, epoch], [chart.y.low, chart.y.high], this.colour, { width: 1, dashed: true }));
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
    const epoch = this.epochs[row];
    if (!link || !chart.x || !(row < this.path?.x.length)) {
      return frames[Object.keys(frames).findLast(each => Number(each) <= epoch)] ?? chart;
    }
    const [weight, bias] = [this.path.x[row], this.path.y[row]];
    const x = Array.from({ length: 101 }, (_, i) => chart.x.low + (i / 100) * (chart.x.high - chart.x.low));
    const y = x.map(input => LINKS[link](weight * input + bias));
    const inView = Math.max(...y) > chart.y.low && Math.min(...y) < chart.y.high;
    return {
      ...chart,
      title: `The fit after ${epoch.toLocaleString("en")} epoch${epoch === 1 ? "" : "s"}`,
      note: inView ? "" : "The model's line lies outside this range.",
      marks: [...chart.marks.filter(mark => mark.role !== "model"), line(x, y, this.colour, { label: "model", role: "model" })],
    };
  }

  // Slowly at first, where a model moves fastest.
  play() {
    const [start, last] = [performance.now(), this.epochs.length - 1];
    const step = () => {
      const share = Math.min(1, (performance.now() - start) / REPLAY_MS);
      this.slider.value = Math.round(last * share ** 2);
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
