// Wires the page's controls to the worker. No control is ever disabled, so none loses the focus.

import { choicesFor, threadCount } from "./choosing.js";
import { fetchOrExplain } from "./files.js";
import { Recorder } from "./recorder.js";
import { save } from "./saving.js";
import { TranscriptView } from "./transcript.js";

const element = (id) => document.getElementById(id);
const megabytes = (bytes) => Math.ceil(bytes / 1e6);
const view = new TranscriptView(element("transcript"), element("player"));
let manifest;
let choices;
let worker = null;
let job = null;
let jobCount = 0;
let fileName = "";

const chosen = () => choices[element("variant").selectedIndex];

function say(text, { done = 0, total = 1, failed = false } = {}) {
  Object.assign(element("status"), { textContent: text, className: failed ? "failed" : "" });
  element("cancel").ariaDisabled = String(job === null);
  element("progress").max = total;
  if (done === null) element("progress").removeAttribute("value");
  else element("progress").value = done;
}

function fail(cause) {
  job = null;
  say(`Failed: ${cause}.`, { failed: true });
}

function describe({ variant, provider }) {
  const threads = threadCount() > 1 ? `${threadCount()} threads` : "1 thread";
  return `${variant} on ${provider === "wasm" ? `wasm, ${threads}` : "WebGPU"}`;
}

function onAnswer({ data }) {
  const { kind, done, total } = data;
  if (job === null || data.job !== job) return;
  if (kind === "downloading") {
    say(`Downloading the model: ${megabytes(done)} of ${megabytes(total)} MB`, { done, total });
  } else if (kind === "loading") {
    say("Loading the model", { done: null });
  } else if (kind === "words") {
    view.add(data.words);
    say(`Transcribing: ${Math.floor(done)} of ${Math.ceil(total)} s`, { done, total });
  } else if (kind === "done") {
    job = null;
    const speed = `${(total / data.taken).toFixed(1)} times real time`;
    element("timing").textContent =
      `${total.toFixed(1)} s of audio at ${speed}, with ${describe(chosen())}`;
    say(view.words.length ? "Done" : "Done: no speech was heard", { done: 1 });
  } else {
    dropWorker(); // a runtime that has failed cannot be started again
    fail(data.cause);
  }
}

function dropWorker() {
  worker?.terminate();
  worker = null;
}

async function decoded(blob) {
  const context = new OfflineAudioContext(1, 1, manifest.interface.model.features.sample_rate);
  const audio = await context.decodeAudioData(await blob.arrayBuffer());
  return Array.from({ length: audio.numberOfChannels }, (_, n) => audio.getChannelData(n).slice());
}

async function transcribe(blob, name) {
  recorder.stop({ keep: false });
  const own = ++jobCount;
  [job, fileName] = [own, name];
  view.reset(blob);
  element("result").hidden = false;
  element("timing").textContent = "";
  say("Reading the audio", { done: null });
  const channels = await decoded(blob).catch(() => null);
  if (job !== own) return;
  if (!channels)
    return fail(`${name} is too short, damaged, or in a format that this browser lacks`);
  if (!worker) {
    worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
    worker.onmessage = onAnswer;
    worker.onerror = () => onAnswer({ data: { job, kind: "failed", cause: "the worker stopped" } });
  }
  say("Loading the model", { done: null });
  const buffers = channels.map((channel) => channel.buffer);
  worker.postMessage({ job, manifest, choice: chosen(), channels }, buffers);
}

function cancel() {
  if (job === null) return;
  job = null;
  worker?.postMessage({ job });
  say("Cancelled");
}

const recorder = new Recorder({
  onState(state) {
    cancel();
    element("record").textContent = state === "off" ? "Record" : "Stop";
    say(
      {
        asking: "Waiting for the microphone",
        recording: "Recording",
        off: "The microphone is off",
      }[state],
    );
  },
  onRecording: (blob) => transcribe(blob, "recording"),
  onFailure: fail,
});

function connectControls() {
  element("file").onchange = ({ target }) => {
    const [file] = target.files;
    target.value = ""; // so that the same file can be chosen again
    if (file) transcribe(file, file.name);
  };
  element("sample").onclick = () =>
    fetchOrExplain("fixture/audio.flac").then(
      async (response) => transcribe(await response.blob(), "sample"),
      (error) => fail(error.message),
    );
  element("record").onclick = () => recorder.toggle();
  element("cancel").onclick = cancel;
  element("variant").onchange = () => {
    cancel();
    dropWorker(); // which frees all the memory of the last variant
  };
  for (const button of document.querySelectorAll("[data-save]")) {
    button.onclick = () => save(view.words, fileName, button.dataset.save);
  }
}

async function start() {
  say("Starting");
  manifest = await (await fetchOrExplain("export_manifest.json")).json();
  document.title = `${manifest.settings.name}: demo`;
  element("name").textContent = manifest.settings.name;
  const found = await choicesFor(manifest);
  choices = found.choices;
  if (!choices.length) throw new Error("this bundle has no variant for this browser. Export q8");
  for (const choice of choices) {
    const label = `${describe(choice)}, ${megabytes(manifest.variants[choice.variant].bytes)} MB`;
    element("variant").add(new Option(label, `${choice.variant}/${choice.provider}`));
  }
  const advice = crossOriginIsolated ? "" : " For more threads, serve it with `asrport demo`.";
  element("choice").textContent =
    `${found.reason} The page chose ${describe(choices[0])}.${advice}`;
  connectControls();
  element("controls").hidden = false;
  const warning = manifest.status === "failed" ? " This model failed validation." : "";
  say(`Choose a file, or record.${warning}`);
}

start().catch((error) => fail(error.message));
