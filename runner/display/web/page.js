// Wires the page up: choosing a folder, choosing a run, and sorting a table.
"use strict";

// One run or sweep. Its runs have consecutive numbers: by ranking, then by setting, then by repeat.
class Folder {
  constructor(root, fetch, settings, wanted) {
    Object.assign(this, { root, fetch, settings });
    this.panel = new RunPanel(root.querySelector(".run"), settings.chosen);
    this.rowOf = new Map(); // by run
    this.groupOf = new Map();
    for (const card of root.querySelectorAll(".ranking")) {
      const group = fetch(JSON.parse(card.dataset.group));
      const rows = card.querySelectorAll("tbody tr");
      rows[0].classList.toggle("winner", card.classList.contains("won"));
      rows.forEach((row, i) => {
        const first = Number(row.dataset.run);
        onChoice(row, () => this.choose(first));
        for (let run = first; run < first + group.sizes[i]; run++) {
          this.rowOf.set(run, row);
          this.groupOf.set(run, group);
        }
      });
    }
    for (const container of root.querySelectorAll("[data-charts]")) {
      showCharts(container, fetch(JSON.parse(container.dataset.charts)), this);
    }
    root.querySelector(".to-run").onclick = () => this.panel.root.scrollIntoView({ behavior: "smooth" });
    this.show(this.rowOf.has(wanted) ? wanted : this.rowOf.keys().next().value);
  }

  // What hovering over a mark says: its setting's row of the table, or what one repeat scored.
  describe = (run, isOneRun) => {
    const { header, repeats, first, sizes } = this.groupOf.get(run);
    if ((isOneRun || sizes.length === 1) && repeats[run - first].length) return repeats[run - first];
    const cells = [...this.rowOf.get(run).cells].slice(0, header.length);
    return cells.map((cell, i) => cell.textContent && `${header[i]}: ${cell.textContent}`).filter(Boolean);
  };

  choose = run => {
    const { values, name, outcome } = this.show(run);
    this.root.querySelector(".to-run").textContent = `${values || name}: ${outcome} ↓`;
    this.remember();
  };

  // In the address, which outlasts a reload.
  remember() {
    history.replaceState(null, "", `#${this.root.dataset.number}-${this.run}`);
  }

  show(run) {
    const group = this.groupOf.get(run);
    if (group !== this.group) {
      this.root.querySelector(".keys").replaceChildren(...group.keys.map(key => this.control(key)));
    }
    Object.assign(this, { run, group });
    for (const key of group.keys) key.set(key.places[run - group.first]);
    const row = this.rowOf.get(run);
    this.root.querySelector("tr.chosen")?.classList.remove("chosen");
    row.classList.add("chosen");
    reveal(row);
    const content = this.fetch(this.settings.runs[run]);
    this.panel.show(content);

    clearTimeout(this.pending); // the overview can wait until a slider rests
    this.pending = setTimeout(() => {
      const charts = group.charts.map(chart => this.highlighted(chart, content));
      showCharts(this.root.querySelector(".overview"), charts, this);
    }, this.pending ? 80 : 0);
    return content;
  }

  // With the chosen run's curve lit up, or a ring round its point.
  highlighted(chart, content) {
    const colour = this.settings.chosen;
    if (chart.marks.some(mark => mark.kind === "Line" && mark.runs)) {
      const curves = content.charts.loss[0]?.marks ?? [];
      const curve = curves.find(mark => mark.label === "validation") ?? curves[0];
      if (!curve) return chart;
      const halo = line(curve.x, curve.y, colour, { width: 9, opacity: 0.25 });
      return withMarks(chart, halo, line(curve.x, curve.y, colour, { width: 1, label: "chosen run" }));
    }
    const point = pointOf(chart, this.run) ?? pointOf(chart, Number(this.rowOf.get(this.run).dataset.run));
    if (!point) return chart;
    return withMarks(chart, { kind: "Dots", x: [point[0]], y: [point[1]], colour: "#0000", ring: colour, shape: "circle", size: 22 });
  }

  control(key) {
    const output = element("output");
    const input = key.slides
      ? Object.assign(element("input"), { type: "range", min: 0, max: key.values.length - 1 })
      : element("select", "", ...key.values.map((value, place) => new Option(value, place)));
    input.ariaLabel = key.title;
    input.oninput = () => this.choose(this.nearest(key, Number(input.value)));
    key.set = place => {
      input.value = place;
      output.textContent = key.values[place];
    };
    return element("div", "control", element("span", "", key.title), input, ...(key.slides ? [output] : []));
  }

  // Of the runs with that value of the key, the one most like the chosen run in the other keys.
  nearest(key, place) {
    const { first, keys } = this.group;
    const distance = i => keys.reduce(
      (sum, { places, values }) => sum + Math.abs(places[i] - places[this.run - first]) / values.length, 0);
    const candidates = [...key.places.keys()].filter(i => key.places[i] === place);
    return first + candidates.reduce((best, i) => (distance(i) < distance(best) ? i : best));
  }
}

function pointOf(chart, run) {
  for (const mark of chart.marks.filter(mark => mark.runs)) {
    const i = mark.runs.flat().indexOf(run);
    if (i < 0) continue;
    if (mark.kind !== "Cells") return [mark.x[i], mark.y[i]];
    return [i % mark.runs[0].length, Math.floor(i / mark.runs[0].length)];
  }
}

// Scrolls the row's table, and never the page.
function reveal(row) {
  const box = row.closest(".scroll");
  const [top, height] = [row.offsetTop, row.offsetHeight];
  if (top < box.scrollTop + 2 * height || top + height > box.scrollTop + box.clientHeight) {
    box.scrollTop = top - box.clientHeight / 2;
  }
}

function onChoice(row, action) {
  row.onclick = action;
  row.onkeydown = event => {
    const next = { ArrowDown: row.nextElementSibling, ArrowUp: row.previousElementSibling, Enter: row }[event.key];
    if (!next) return;
    event.preventDefault();
    next.focus();
    next.click();
  };
}

// Numbers come before text, and empty cells last.
function sortBy(header) {
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  for (const other of header.parentNode.cells) other.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  const body = header.closest("table").tBodies[0];
  const keyed = [...body.rows].map(row => {
    const text = row.cells[header.cellIndex].textContent.trim();
    return { row, text, kind: text === "" ? 2 : Number(isNaN(text)) };
  });
  keyed.sort((a, b) => a.kind - b.kind || sign * (a.kind ? a.text.localeCompare(b.text) : a.text - b.text));
  body.replaceChildren();
  for (const { row } of keyed) body.append(row);
  header.closest(".scroll").scrollTop = 0;
}

unpack().then(fetch => {
  const settings = JSON.parse(document.getElementById("settings").textContent);
  const sections = [...document.querySelectorAll("section")];
  const rows = [...document.querySelectorAll("[data-folder]")];
  const folders = [];

  function open(number, run) {
    sections.forEach((section, i) => (section.hidden = i !== number));
    for (const row of rows) row.classList.toggle("chosen", Number(row.dataset.folder) === number);
    folders[number] ??= new Folder(sections[number], fetch, settings, run);
    return folders[number];
  }
  for (const row of rows) onChoice(row, () => open(Number(row.dataset.folder)).remember());
  for (const header of document.querySelectorAll("th")) header.onclick = () => sortBy(header);
  for (const container of document.querySelectorAll("header [data-charts]")) {
    showCharts(container, fetch(JSON.parse(container.dataset.charts)));
  }
  const [folder, run] = location.hash.slice(1).split("-").map(Number);
  open(sections[folder] ? folder : 0, run);
});
