// Draws a gene's maps and its level in each group of cells.
"use strict";

const MAP_PIXELS = 900;

/** @param {Element} parent @param {Maps} maps @param {number} view @param {Points} points @param {Shading} shading */
function addMap(parent, maps, view, points, shading) {
  const figure = add(parent, "figure");
  add(figure, "h4", shading.title);
  const canvas = add(figure, "canvas");
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", `Map: ${shading.title}`);
  const frame = maps.views[view];
  const scale = MAP_PIXELS / Math.max(frame.width, frame.height);
  const [margin, top, foot] = [16, view === 0 && maps.views.length > 1 ? 40 : 16, 60];
  canvas.width = MAP_PIXELS + 2 * margin;
  canvas.height = frame.height * scale + top + foot;
  const pen = canvas.getContext("2d");
  if (!pen) return;
  const across = (/** @type {number} */ x) => margin + (x - frame.left) * scale;
  const down = (/** @type {number} */ y) => top + (frame.bottom + frame.height - y) * scale;

  /** @param {Points} cells @param {number[]} order @param {(point: number) => string} color */
  const draw = ({ x, y, size, pooled }, order, color) => {
    const side = Math.max(size * scale, pooled ? 1 : 3.5);
    const isInside = (/** @type {number} */ offset, /** @type {number} */ length) =>
      offset > -size && offset < length + size;
    for (const k of order) {
      if (!isInside(x[k] - frame.left, frame.width) || !isInside(y[k] - frame.bottom, frame.height)) continue;
      pen.fillStyle = color(k);
      pen.beginPath();
      // The overlap of squares hides their seams.
      if (pooled) pen.rect(across(x[k]) - side / 2, down(y[k]) - side / 2, side + 1, side + 1);
      else pen.arc(across(x[k]), down(y[k]), side / 2, 0, 2 * Math.PI);
      pen.fill();
    }
  };
  const colors = colorsOf(maps, shading);
  const shade = (/** @type {number} */ k) => shading.shades.charCodeAt(k) - 48;
  const order = Array.from(points.x.keys()).filter((k) => shade(k) >= 0);
  if (shading.isRange && !points.pooled) order.sort((a, b) => shade(a) - shade(b));
  draw(maps.background, Array.from(maps.background.x.keys()), () => "#e4e4e4");
  draw(points, order, (k) => colors[shade(k)]);

  pen.fillStyle = "#1c2126";
  pen.font = "26px system-ui, sans-serif";
  pen.fillRect(margin, canvas.height - 22, frame.bar * scale, 6);
  pen.fillText(frame.barLabel, margin + frame.bar * scale + 12, canvas.height - 10);
  pen.font = `${maps.views.length > 10 ? 16 : 24}px system-ui, sans-serif`;
  for (const sample of view === 0 ? maps.views.slice(1) : []) {
    pen.fillText(sample.name, across(sample.left), down(sample.bottom + sample.height) - 12, sample.width * scale);
  }
  addLegend(figure, shading, colors);
}

/** @param {Element} parent @param {Shading} shading @param {string[]} colors */
function addLegend(parent, { labels, isRange }, colors) {
  const legend = add(parent, "figcaption", "", "legend");
  if (isRange) {
    add(legend, "span", labels[0]);
    add(legend, "span", "", "ramp").style.background = `linear-gradient(to right, ${colors.join(", ")})`;
    add(legend, "span", labels[1]);
    return;
  }
  labels.forEach((label, k) => {
    const entry = add(legend, "span");
    add(entry, "span", "", "swatch").style.background = colors[k];
    entry.append(label);
  });
}

/**
 * A bar for each group, with a dot for each subject or sample, and the model's interval.
 * @param {Element} parent @param {Maps} maps @param {TypeMaps} type @param {GeneMap} gene
 */
function addLevels(parent, maps, { groups, context, share }, { means, unitMeans = [], fitted = [] }) {
  if (!context || !groups || !means) return;
  const figure = add(parent, "figure");
  add(figure, "h4", `Mean counts by ${context.title}`);
  const observed = [...means, ...unitMeans].map(Number);
  // An interval without a useful end must not squeeze the bars.
  const typical = Math.max(...observed, ...fitted.map(([estimate]) => Number(estimate)));
  const highest = Math.min(Math.max(typical, ...fitted.flat().map(Number)), 2 * typical) || 1;
  const percent = (/** @type {number} */ value) => `${(100 * Math.min(Math.max(value, 0), highest)) / highest}%`;
  const chart = add(figure, "div", "", "levels");
  groups.forEach((group, k) => {
    add(chart, "span", group);
    const track = add(chart, "span", "", "track");
    const bar = add(track, "span", "", "bar");
    bar.style.width = percent(means[k] ?? 0);
    bar.style.background = context.isRange ? "#56b4e9" : colorsOf(maps, context)[k];
    for (const mean of unitMeans.filter((_, place) => place % groups.length === k)) {
      if (mean !== null) add(track, "span", "", "unit").style.left = percent(mean);
    }
    const [estimate = null, low = null, high = null] = fitted[k] ?? [];
    if (estimate !== null) {
      const interval = add(track, "span", "", "interval");
      interval.style.left = percent(low ?? estimate);
      interval.style.right = `calc(100% - ${percent(high ?? estimate)})`;
      add(track, "span", "", "estimate").style.left = percent(estimate);
    }
    add(chart, "span", formatNumber(means[k] ?? 0), "number mean");
  });
  const sentences = [
    `Bars: counts ${share ? "of whole spots" : "as they were measured"}, scaled to one library size.`,
    unitMeans.length > 0 ? `Circles: each ${maps.unit}.` : "",
    fitted.length > 0 ? `Black: the model's estimate${share ? " for this type alone" : ""}, with a 95% interval.` : "",
  ];
  add(figure, "figcaption", sentences.join(" "));
}

/** @param {Maps} maps @param {Shading} shading */
function colorsOf(maps, { palette }) {
  return typeof palette === "string" ? maps.palettes[palette] : palette;
}
