// One variant in onnxruntime-web: samples in, words out.

import { threadCount } from "./choosing.js";
import { loadFiles } from "./files.js";

const RUNTIME = "https://cdn.jsdelivr.net/npm/onnxruntime-web@1.31.1/dist/";
const BUILDS = { wasm: "ort.wasm.min.mjs", webgpu: "ort.webgpu.min.mjs" };
const UNSPACED = /^[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}]/u;

export const argmax = (values) =>
  values.reduce((best, value, index) => (value > values[best] ? index : best), 0);

function pieceBytes(piece) {
  const byte = /^<0x([0-9A-F]{2})>$/.exec(piece);
  return byte ? Uint8Array.fromHex(byte[1]) : new TextEncoder().encode(piece.replaceAll("▁", " "));
}

export class Model {
  static async load(manifest, { variant, provider }, signal, onProgress) {
    const ort = await import(RUNTIME + BUILDS[provider]).catch(() => {
      const { host } = new URL(RUNTIME);
      throw new Error(`onnxruntime-web could not be fetched from ${host}. Check the connection`);
    });
    ort.env.wasm.numThreads = threadCount();
    const { preprocessor, graphs, vocabulary_path: vocabulary } = manifest.interface;
    const paths = [vocabulary, preprocessor.path, ...manifest.variants[variant].files];
    const files = await loadFiles(manifest, paths, signal, onProgress);
    onProgress(null);
    const sessions = {};
    for (const graph of [preprocessor, ...graphs[variant]]) {
      const externalData = [...files]
        .filter(([path]) => path.startsWith(`${graph.path}_data`))
        .map(([path, data]) => ({ path: path.split("/").pop(), data }));
      const executionProviders = [graph.role === "encoder" ? provider : "wasm"];
      const options = { executionProviders, externalData };
      sessions[graph.role] = await ort.InferenceSession.create(files.get(graph.path), options);
    }
    const { tokens } = JSON.parse(new TextDecoder().decode(files.get(vocabulary)));
    return new Model(ort, sessions, tokens, manifest.interface);
  }

  constructor(ort, sessions, pieces, { model, special_ids: specialIds }) {
    const { features, encoder, head } = model;
    Object.assign(this, { ort, sessions, head, rate: features.sample_rate });
    this.frameSeconds = (features.hop_samples * encoder.subsampling_factor) / this.rate;
    this.prompt = model.prompt?.languages[model.prompt.default];
    this.leadSeconds = features.leading_silence_seconds;
    this.spellings = pieces.map(pieceBytes);
    for (const id of specialIds) if (pieces[id] !== "<unk>") this.spellings[id] = new Uint8Array();
  }

  /** The words of samples that begin `start` seconds into the recording. */
  async hear(samples, start) {
    const features = await this.sessions.preprocessor.run({
      waveforms: new this.ort.Tensor(samples.slice(), [1, samples.length]),
      waveform_lengths: this.#integer(samples.length, [1]),
    });
    const prompt =
      this.prompt === undefined ? {} : { prompt_index: this.#integer(this.prompt, [1]) };
    const output = await this.sessions.encoder.run({ ...features, ...prompt });
    const { data, dims } = output.logits ?? output.encoder_outputs;
    const frames = Array.from({ length: Number(output.encoder_lengths.data[0]) }, (_, index) =>
      data.slice(index * dims[2], (index + 1) * dims[2]),
    );
    const emissions = output.logits ? this.#ctc(frames) : await this.#transducer(frames);
    const stop = start + samples.length / this.rate;
    const seconds = (frame) =>
      Math.min(Math.max(start + frame * this.frameSeconds - this.leadSeconds, start), stop);
    return this.#words(emissions, seconds);
  }

  #integer(value, shape) {
    return new this.ort.Tensor("int64", [BigInt(value)], shape);
  }

  #ctc(frames) {
    return frames
      .map((scores, frame) => ({ token: argmax(scores), frame, frames: 1 }))
      .filter(({ token }, i, all) => token !== this.head.blank_id && token !== all[i - 1]?.token);
  }

  async #transducer(frames) {
    const { blank_id: blank, lstm_layers: layers, lstm_width: width } = this.head;
    const zeros = new this.ort.Tensor(new Float32Array(layers * width), [layers, 1, width]);
    const emissions = [];
    const fresh = { input_ids: this.#integer(blank, [1, 1]), state_h: zeros, state_c: zeros };
    let state = fresh;
    for (let frame = 0, symbols = 0; frame < frames.length;) {
      const encoded = new this.ort.Tensor(frames[frame], [1, 1, frames[frame].length]);
      const step = await this.sessions.decoder_joint.run({ ...state, encoder_outputs: encoded });
      const token = argmax(step.token_logits.data);
      const duration =
        step.duration_logits && this.head.durations[argmax(step.duration_logits.data)];
      if (token !== blank) {
        emissions.push({ token, frame, frames: duration || 1 });
        const last = this.#integer(token, [1, 1]);
        state = { input_ids: last, state_h: step.state_h_out, state_c: step.state_c_out };
      }
      if (this.head.ending_ids?.includes(token)) state = fresh;
      symbols += 1;
      if (duration || token === blank || symbols >= this.head.max_symbols) {
        frame += duration || 1;
        symbols = 0;
      }
    }
    return emissions;
  }

  #words(emissions, seconds) {
    const decoder = new TextDecoder();
    const words = [];
    for (const { token, frame, frames } of emissions) {
      // A character can be spread over several tokens.
      const text = decoder.decode(this.spellings[token], { stream: true });
      if (!words.length || text.startsWith(" ") || (UNSPACED.test(text) && words.at(-1).text)) {
        const start = seconds(frame);
        words.push({ text: "", start, end: start, joined: UNSPACED.test(text) });
      }
      const word = words.at(-1);
      word.text = (word.text + text.trim()).replace(/(?<=\p{sc=Greek})<unk>$/u, "ς");
      // Punctuation can come long after its word, and must not stretch it.
      if (/[\p{L}\p{N}]/u.test(text)) word.end = seconds(frame + frames);
    }
    return words.filter((word) => word.text);
  }
}
