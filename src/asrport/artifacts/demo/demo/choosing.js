// Which variants this browser can run, and on which provider.

// Best first. Integer products have no WebGPU kernels, and on wasm they are the fastest.
const ORDER = [
  { variant: "q4f16", provider: "webgpu", needsHalf: true },
  { variant: "q4", provider: "webgpu" },
  { variant: "compact", provider: "wasm" },
  { variant: "q8", provider: "wasm" },
  { variant: "fp16", provider: "webgpu", needsHalf: true },
  { variant: "fp32", provider: "webgpu" },
  { variant: "fp32", provider: "wasm" },
  { variant: "q4", provider: "wasm" },
];

/** One choice for each variant that can run here, best first, and the reason for the order. */
export async function choicesFor(manifest) {
  const adapter = await navigator.gpu?.requestAdapter().catch(() => null);
  const hasHalf = Boolean(adapter?.features.has("shader-f16"));
  // A software adapter works, but far more slowly than wasm.
  const isSlow = ({ provider }) => provider === "webgpu" && adapter.info.isFallbackAdapter;
  const possible = ORDER.filter(
    ({ variant, provider, needsHalf }) =>
      variant in manifest.variants && (provider === "wasm" || adapter) && (hasHalf || !needsHalf),
  ).toSorted((a, b) => isSlow(a) - isSlow(b));
  const hasGpu = adapter && !adapter.info.isFallbackAdapter;
  const graphics = hasGpu ? `WebGPU ${hasHalf ? "with" : "without"} fp16` : "no GPU for WebGPU";
  return { choices: possible, reason: `This browser has ${graphics}.` };
}

/** The threads that wasm may use. They need a page that is isolated from other sites. */
export function threadCount() {
  return globalThis.crossOriginIsolated ? Math.min(navigator.hardwareConcurrency, 8) : 1;
}
