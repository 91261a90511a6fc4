// The heading, the tiles, the time by primitive, and the kernels with most to gain.
"use strict";
{
  const { total, peaks } = profile;
  document.title = `${profile.model}: Spool profile`;
  byId("model").textContent = profile.model;
  byId("function").textContent = `${profile.function} on ${profile.device}`;
  const inputs = profile.inputs.map(({ name, dtype, shape }) => `${name} ${dtype}[${shape}]`);
  byId("setting").textContent =
    [profile.hardware, some(inputs, 4)].filter(Boolean).join(" \u00b7 ");
  byId("notes").append(...profile.notes.map((note) => html("p", { class: "note" }, note)));

  const tile = (title, value, ...remarks) =>
    html("div", { class: "tile" }, title, html("strong", {}, value),
      ...remarks.filter(Boolean).map((remark) => html("p", { class: "faint" }, remark)));
  const rateTile = (title, rate, peak, unit) =>
    tile(title, `${figure(rate)} ${unit}`,
      `${percent(rate / peak, 0)} of a peak of ${figure(peak)}`);
  byId("summary").append(
    tile("One call", duration(profile.call_ms),
      `unprofiled, over ${plural(profile.calls, "call")}`),
    tile("In kernels", duration(total.ms),
      `${percent(profile.kernel_share)} of the call`,
      plural(Math.round(total.calls), "launch", "launches") +
        (profile.backward_ms ? `; ${percent(profile.backward_ms / total.ms, 0)} backward` : "")),
    rateTile("Compute", total.gflops, peaks.gflops, "GFLOP/s"),
    rateTile("Bandwidth", total.gbps, peaks.gbps, "GB/s"),
    tile("Peak memory", bytes(profile.peak_tensor_bytes),
      `besides ${bytes(profile.weight_bytes)} of weights`));

  for (const row of profile.primitives) {
    const width = percent(row.ms / profile.primitives[0].ms);
    byId("primitives").append(
      html("span", {}, row.name),
      html("div", { class: "bar", style: `width: ${width}; background: ${colourOf(row.name)}` }),
      html("span", { class: "number" }, duration(row.ms)),
      html("span", { class: "number faint" }, percent(row.share)));
  }

  const gainOf = (row) => row.ms * (1 - row.of_peak);
  const gainers = profile.kernels.filter((row) => gainOf(row) > 0);
  for (const row of gainers.sort((a, b) => gainOf(b) - gainOf(a)).slice(0, 5)) {
    byId("gains").append(
      html("p", { title: row.detail }, swatch(row.primitive), `${row.name} `,
        html("span", { class: "faint" }, row.detail)),
      html("span", { class: "number" }, duration(gainOf(row))));
  }
}
