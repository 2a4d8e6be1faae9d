// Runs one variant, away from the page. Every answer names the job that it belongs to.

import { Model } from "./model.js";
import { transcribe } from "./pieces.js";

let currentJob = null;
let loading = null;
let downloads = new AbortController();
let running = Promise.resolve();

function mixed(channels) {
  const dot = (a, b) => a.reduce((total, value, index) => total + value * b[index], 0);
  // Stereo in opposite phase would cancel.
  const [left, right] = channels;
  const cancels =
    channels.length === 2 && dot(left, right) < -0.3 * (dot(left, left) + dot(right, right));
  const weight = (number) => (cancels && number ? -1 : 1) / channels.length;
  return left.map((_, i) => channels.reduce((total, own, n) => total + own[i] * weight(n), 0));
}

function load(manifest, choice) {
  const onProgress = (done, total) =>
    postMessage({ job: currentJob, kind: done === null ? "loading" : "downloading", done, total });
  loading ??= Model.load(manifest, choice, downloads.signal, onProgress).catch((error) => {
    loading = null;
    throw error;
  });
  return loading;
}

async function run({ job, manifest, choice, channels }) {
  try {
    if (job !== currentJob) return;
    const model = await load(manifest, choice);
    const total = channels[0].length / model.rate;
    const started = performance.now();
    postMessage({ job, kind: "words", words: [], done: 0, total });
    for await (const { words, seconds } of transcribe(model, mixed(channels))) {
      postMessage({ job, kind: "words", words, done: seconds, total });
      await new Promise((resume) => setTimeout(resume)); // lets a cancellation arrive
      if (job !== currentJob) return;
    }
    postMessage({ job, kind: "done", total, taken: (performance.now() - started) / 1000 });
  } catch (error) {
    // wasm throws a bare number when it cannot allocate.
    postMessage({ job, kind: "failed", cause: error.message ?? "the browser ran out of memory" });
  }
}

globalThis.onmessage = ({ data }) => {
  currentJob = data.job;
  if (data.job === null) {
    downloads.abort();
    downloads = new AbortController();
  } else {
    running = running.then(() => run(data));
  }
};
