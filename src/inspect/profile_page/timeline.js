// One call: a lane for each primitive, and under them the memory in use. Times are in microseconds.
"use strict";
{
  const canvas = byId("timeline");
  const pen = canvas.getContext("2d");
  const launches = profile.timeline.map(([site, start, length, live]) =>
    ({ site, start, length, live, lane: rankOf(profile.sites[site].primitive) }));
  const lanes = profile.primitives.slice(0, PALETTE.length).map((row) => row.name);
  if (profile.primitives.length > lanes.length) lanes[lanes.length - 1] = "others";
  const whole = Math.max(1000 * profile.timeline_ms, 0.01);
  const mostLive = Math.max(profile.peak_tensor_bytes, 1);

  // In pixels.
  const LEFT = 116, AXIS = 22, LANE = 22, MEMORY = 64;
  const FLOOR = AXIS + lanes.length * LANE + 14 + MEMORY;
  canvas.style.height = `${FLOOR + 8}px`;

  let from = 0, to = whole;
  let drag = null;     // The two ends of what is being dragged across.
  let hovered = null;  // A launch.
  let width = 0;
  const xOf = (time) => LEFT + ((time - from) / (to - from)) * (width - LEFT);
  const timeAt = (x) => from + (Math.max(x - LEFT, 0) / (width - LEFT)) * (to - from);

  /** The position of the last launch that starts by this time, or else 0. */
  function indexAt(time) {
    let low = 0;
    for (let high = launches.length; high - low > 1;) {
      const middle = (low + high) >> 1;
      if (launches[middle].start <= time) low = middle;
      else high = middle;
    }
    return low;
  }

  function drawAxis(colours) {
    const least = ((to - from) * 110) / (width - LEFT);
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= least);
    const [scale, unit] = to >= 1000 ? [1000, "ms"] : [1, "\u00b5s"];
    const digits = Math.max(0, -Math.floor(Math.log10(step / scale) + 1e-9));
    for (let tick = Math.ceil(from / step); tick * step <= to; ++tick) {
      const x = Math.round(xOf(tick * step));
      const label = `${((tick * step) / scale).toFixed(digits)} ${unit}`;
      pen.fillStyle = colours.line;
      pen.fillRect(x, 2, 1, FLOOR - 2);
      pen.fillStyle = colours.faint;
      if (x + 4 + pen.measureText(label).width < width) pen.fillText(label, x + 4, 9);
    }
  }

  function drawLabels(colours) {
    pen.fillStyle = colours.text;
    lanes.forEach((name, lane) => pen.fillText(name, 0, AXIS + (lane + 0.5) * LANE, LEFT - 6));
    pen.fillText("memory", 0, FLOOR - MEMORY / 2);
    pen.fillStyle = colours.faint;
    pen.textAlign = "right";
    pen.fillText(bytes(profile.peak_tensor_bytes), LEFT - 6, FLOOR - MEMORY);
    pen.fillText("0", LEFT - 6, FLOOR);
    pen.textAlign = "left";
  }

  /** A name keeps its end, which tells more than its start; but a remark in brackets goes first. */
  function drawName(name, x, y, room) {
    if (pen.measureText(name).width > room) name = name.replace(/ \(\w+\)$/, "");
    let text = name.slice(-Math.ceil(room / 4));
    const shown = () => (text === name ? text : `\u2026${text}`);
    while (text && pen.measureText(shown()).width > room) text = text.slice(1);
    pen.fillStyle = "#0d1117";
    pen.fillText(shown(), x, y);
  }

  function drawLaunch(launch, colours) {
    const left = Math.max(xOf(launch.start), LEFT);
    const length = Math.min(xOf(launch.start + launch.length), width) - left;
    if (length < 0) return;
    const box = [left, AXIS + launch.lane * LANE + 1, length > 3 ? length - 1 : Math.max(length, 1),
      LANE - 2];
    pen.globalAlpha = isChosen(launch.site) ? 1 : 0.15;
    pen.fillStyle = PALETTE[launch.lane];
    pen.fillRect(...box);
    const { nodes, kernel } = profile.sites[launch.site];
    if (length > 48) drawName(nodes[0] || kernel, left + 4, box[1] + LANE / 2, length - 9);
    pen.globalAlpha = 1;
    pen.strokeStyle = colours.text;
    if (launch === hovered) pen.strokeRect(...box);
  }

  function drawMemory(visible, colours) {
    const clamped = (time) => Math.min(Math.max(xOf(time), LEFT), width);
    let y = FLOOR;
    pen.beginPath();
    pen.moveTo(clamped(visible[0].start), y);
    for (const launch of visible) {
      pen.lineTo(clamped(launch.start), y);
      y = FLOOR - (MEMORY * launch.live) / mostLive;
      pen.lineTo(clamped(launch.start), y);
    }
    const end = clamped(visible.at(-1).start + visible.at(-1).length);
    pen.lineTo(end, y);
    pen.lineTo(end, FLOOR);
    pen.strokeStyle = pen.fillStyle = colours.faint;
    pen.stroke();
    pen.globalAlpha = 0.2;
    pen.fill();
    pen.globalAlpha = 1;
  }

  function draw() {
    width = Math.max(canvas.clientWidth, 2 * LEFT);
    canvas.width = width * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11.5px system-ui, sans-serif";
    pen.textBaseline = "middle";
    const style = getComputedStyle(canvas);
    const colours = Object.fromEntries(["text", "faint", "line", "accent"].map((name) =>
      [name, style.getPropertyValue(`--${name}`)]));

    drawAxis(colours);
    drawLabels(colours);
    const visible = launches.slice(indexAt(from), indexAt(to) + 2);
    for (const launch of visible) drawLaunch(launch, colours);
    if (visible.length > 0) drawMemory(visible, colours);
    if (drag) {
      pen.globalAlpha = 0.2;
      pen.fillStyle = colours.accent;
      pen.fillRect(xOf(drag[0]), 0, xOf(drag[1]) - xOf(drag[0]), FLOOR);
    }
    byId("zoom-out").disabled = byId("zoom-reset").disabled = to - from >= whole;
  }

  function show(start, length) {
    length = Math.min(Math.max(length, 0.05), whole);
    from = Math.min(Math.max(start, 0), whole - length);
    to = from + length;
    hideTooltip();
    draw();
  }

  const zoom = (factor, around = (from + to) / 2) =>
    show(around - (around - from) * factor, (to - from) * factor);

  /** The launch at the pointer's time; but one that is too thin to hit wins in its own lane. */
  function launchAt({ offsetX: x, offsetY: y }) {
    if (x < LEFT) return null;
    const lane = Math.floor((y - AXIS) / LANE);
    const away = ({ start, length }) => Math.max(xOf(start) - x, x - xOf(start + length), 0);
    const near = launches.slice(indexAt(timeAt(x - 3)), indexAt(timeAt(x + 3)) + 1)
      .filter((launch) => away(launch) <= 3)
      .sort((a, b) => away(a) - away(b));
    return near.find((launch) => launch.lane === lane) ?? near[0] ?? null;
  }

  function describe(event, { site: number, start, length, live }) {
    const site = profile.sites[number];
    const rate = (amount) => length && amount / length / 1000;
    showTooltip(event, site.primitive, site.nodes[0] || site.kernel, [
      `${site.kernel} ${site.shapes}`,
      site.nodes.length > 1 && `fused with ${some(site.nodes.slice(1), 6)}`,
      `${duration(length / 1000)}, from ${duration(start / 1000)}`,
      rates(rate(site.flops), rate(site.bytes)),
      `${bytes(live)} in use`,
    ]);
  }

  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return;
    drag = [timeAt(event.offsetX), timeAt(event.offsetX)];
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    const before = hovered;
    hovered = drag ? null : launchAt(event);
    if (drag) drag[1] = Math.min(timeAt(event.offsetX), to);
    if (hovered) describe(event, hovered);
    else hideTooltip();
    if (drag || hovered !== before) draw();
  };
  canvas.onpointerup = () => {
    const [start, end] = drag ?? [0, 0];
    drag = null;
    if (Math.abs(xOf(end) - xOf(start)) > 4) show(Math.min(start, end), Math.abs(end - start));
    else draw();
  };
  canvas.onpointerleave = canvas.onpointercancel = () => {
    hovered = drag = null;
    hideTooltip();
    draw();
  };
  // Plain scrolling is left to the page. A pinch on a touchpad comes with `ctrlKey`.
  canvas.addEventListener("wheel", (event) => {
    const { deltaX, deltaY } = event;
    if (event.ctrlKey || event.metaKey) {
      zoom(Math.exp(Math.min(Math.max(deltaY / 100, -0.5), 0.5)), timeAt(event.offsetX));
    } else if (event.shiftKey || Math.abs(deltaX) > Math.abs(deltaY)) {
      show(from + ((deltaX || deltaY) * (to - from)) / width, to - from);
    } else {
      return;
    }
    event.preventDefault();
  }, { passive: false });
  canvas.ondblclick = byId("zoom-reset").onclick = () => show(0, whole);
  byId("zoom-in").onclick = () => zoom(0.5);
  byId("zoom-out").onclick = () => zoom(2);
  charts.push(draw);
}
