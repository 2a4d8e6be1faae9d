// The time of one step of each variant's decoder, in onnxruntime-web's wasm on one thread.
//
//     node benchmarks/wasm_decoder.mjs BUNDLE VARIANT...

import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, join } from "node:path";

const ort = createRequire(new URL("../tests/browser/", import.meta.url))("onnxruntime-web");
const STEPS = 200;
const [bundle, ...variants] = process.argv.slice(2);
const manifest = JSON.parse(readFileSync(join(bundle, "export_manifest.json"), "utf8"));
ort.env.wasm.numThreads = 1;

function ones({ dtype, shape }) {
  const sizes = shape.map((size) => (Number.isInteger(size) ? size : 1));
  const count = sizes.reduce((product, size) => product * size);
  return new ort.Tensor(dtype, Array(count).fill(dtype === "int64" ? 1n : 1), sizes);
}

for (const variant of variants) {
  const graph = manifest.interface.graphs[variant].at(-1);
  const externalData = manifest.variants[variant].files
    .filter((path) => path.startsWith(`${graph.path}_data`))
    .map((path) => ({ path: basename(path), data: readFileSync(join(bundle, path)) }));
  const session = await ort.InferenceSession.create(readFileSync(join(bundle, graph.path)), {
    externalData,
  });
  const feed = Object.fromEntries(graph.inputs.map((port) => [port.name, ones(port)]));
  const times = [];
  for (let step = 0; step < STEPS; step++) {
    const started = performance.now();
    await session.run(feed);
    times.push(performance.now() - started);
  }
  console.log(`${variant}: ${times.toSorted((a, b) => a - b)[STEPS / 2].toFixed(2)} ms`);
}
