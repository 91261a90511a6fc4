// Each kernel's rate against its arithmetic for each byte, under the roof that the peaks make.
"use strict";
{
  const plot = byId("roofline");
  const svg = (tag, attributes, ...children) =>
    fill(document.createElementNS(plot.namespaceURI, tag), attributes, children);
  const { gflops: top, gbps: slope } = profile.peaks;
  const ridge = top / slope;
  const intensityOf = (row) => row.flops / row.bytes;
  const kernels = profile.kernels.filter((row) => row.gflops > 0 && row.bytes > 0);

  const idle = profile.kernels.filter((row) => row.flops === 0);
  byId("roofline-note").textContent = idle.length === 0 ? "" :
    `Not shown: ${plural(idle.length, "kernel")} with no arithmetic, in ` +
    `${percent(idle.reduce((sum, row) => sum + row.share, 0))} of the time.`;

  /** A logarithmic scale that has room around the values, from one pixel to another. */
  function scale(values, first, last) {
    const low = values.reduce((a, b) => Math.min(a, b)) / 1.8;
    const high = values.reduce((a, b) => Math.max(a, b)) * 1.8;
    const ticks = [];
    for (let power = Math.ceil(Math.log10(low)); 10 ** power <= high; ++power)
      ticks.push(Number(`1e${power}`));
    const at = (value) => first + ((last - first) * Math.log(value / low)) / Math.log(high / low);
    return { low, high, ticks, at };
  }

  function dot(row, x, y) {
    const circle = svg("circle", {
      cx: x.at(intensityOf(row)), cy: y.at(row.gflops), r: Math.max(3, 26 * Math.sqrt(row.share)),
      fill: colourOf(row.primitive), class: row.sites.some(isChosen) ? "" : "dimmed",
    });
    circle.onpointermove = (event) => showTooltip(event, row.primitive, row.name, [
      row.detail,
      `${duration(row.ms)} in ${plural(row.calls, "call")}, ${percent(row.share)} of the time`,
      rates(row.gflops, row.gbps),
      `${percent(row.of_peak, 0)} of the ${row.bound} peak`,
      some(row.nodes, 4),
    ]);
    circle.onpointerleave = hideTooltip;
    return circle;
  }

  charts.push(() => {
    const [left, right, bottom] = [58, plot.clientWidth, plot.clientHeight - 38];
    const x = scale([ridge / 8, ridge * 8, ...kernels.map(intensityOf)], left, right);
    const y = scale([top * 1.3, top / 12, ...kernels.map((row) => row.gflops)], bottom, 0);
    const line = (x1, y1, x2, y2) => svg("line", { class: "grid", x1, y1, x2, y2 });
    const text = (words, atX, atY, anchor, more = {}) =>
      svg("text", { x: atX, y: atY, "text-anchor": anchor, ...more }, words);
    const turned = (degrees, atX, atY) => ({ transform: `rotate(${degrees} ${atX} ${atY})` });

    const foot = Math.max(x.low, y.low / slope);
    const [[footX, footY], [ridgeX, roofY]] =
      [foot, ridge].map((intensity) => [x.at(intensity), y.at(intensity * slope)]);
    const pitch = (Math.atan2(roofY - footY, ridgeX - footX) * 180) / Math.PI;
    const [midX, midY] = [(footX + ridgeX) / 2, (footY + roofY) / 2 - 8];
    plot.replaceChildren(
      line(left, bottom, right, bottom),
      line(left, 0, left, bottom),
      ...x.ticks.flatMap((tick) => [line(x.at(tick), 0, x.at(tick), bottom),
        text(tick, x.at(tick), bottom + 15, "middle")]),
      ...y.ticks.flatMap((tick) => [line(left, y.at(tick), right, y.at(tick)),
        text(tick, left - 6, y.at(tick) + 4, "end")]),
      text("FLOP for each byte", (left + right) / 2, bottom + 33, "middle"),
      text("GFLOP/s", 11, bottom / 2, "middle", turned(-90, 11, bottom / 2)),
      svg("path", { class: "roof", d: `M${footX} ${footY}L${ridgeX} ${roofY}H${right}` }),
      ...kernels.map((row) => dot(row, x, y)),
      text(`memory ${figure(slope)} GB/s`, midX, midY, "middle",
        { class: "peak", ...turned(pitch, midX, midY) }),
      text(`compute ${figure(top)} GFLOP/s`, ridgeX, roofY - 7, "middle", { class: "peak" }));
  });
}
