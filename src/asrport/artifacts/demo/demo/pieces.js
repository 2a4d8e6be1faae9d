// Long audio, cut and joined as `asrport transcribe` does. Loudness stands in for its voice detector.

import { argmax } from "./model.js";

const FRAMES_A_SECOND = 50;
// In those frames.
const [LONGEST, PAUSE, LONG_PAUSE, MARGIN, OVERLAP] = [1000, 15, 50, 18, 75];
const QUIET_SHARE = 10 ** (-25 / 10);
// A stretch without words is heard again if it has this many loud frames.
const SKIPPED_FRAMES = 60;
const SAME_WORD_SECONDS = 0.25;

const sum = (values) => values.reduce((total, value) => total + value, 0);
const loudLevel = (energy) => energy.toSorted()[Math.floor(0.95 * energy.length)];

function loudness(samples, size) {
  return Float64Array.from({ length: Math.ceil(samples.length / size) }, (_, frame) => {
    const stop = Math.min((frame + 1) * size, samples.length);
    let energy = 0;
    for (let i = frame * size + 1; i < stop; i++)
      energy += (samples[i] - 0.9 * samples[i - 1]) ** 2;
    return energy;
  });
}

/** The frame at which the first piece stops, and the one at which the next starts. */
function nextCut(rest) {
  const energy = rest.subarray(0, LONGEST);
  const quiet = QUIET_SHARE * loudLevel(energy);
  for (let start = 0, stop = 0; stop <= energy.length; stop++) {
    if (energy[stop] <= quiet) continue;
    if (stop - start >= LONG_PAUSE) return Array(2).fill(start ? start + MARGIN : stop - MARGIN);
    start = stop + 1;
  }
  if (rest.length <= LONGEST) return [rest.length, rest.length];
  const late = energy.subarray(LONGEST / 2, LONGEST - OVERLAP);
  const calm = late.subarray(PAUSE).map((_, at) => -sum(late.subarray(at, at + PAUSE)) / PAUSE);
  const middle = LONGEST / 2 + argmax(calm) + (PAUSE >> 1);
  return -calm[argmax(calm)] <= quiet ? [middle, middle] : [middle + OVERLAP, middle - OVERLAP];
}

/** `before` up to the word nearest the seam that both have heard, and then `after`. */
function spliced(before, after, seam) {
  const letters = (word) => word.text.toLowerCase().replace(/[^\p{L}\p{N}]/gu, "");
  const isSame = (a, b) =>
    Math.abs(a.start - b.start) <= SAME_WORD_SECONDS && letters(a) === letters(b);
  const shared = before.filter((word) => after.some((other) => isSame(word, other)));
  if (!shared.length) {
    const isEarly = (word) => (word.start + word.end) / 2 < seam;
    return [...before.filter(isEarly), ...after.filter((word) => !isEarly(word))];
  }
  const last = shared[argmax(shared.map((word) => -Math.abs(word.end - seam)))];
  const next = after.findIndex((word) => isSame(word, last)) + 1;
  return [...before.slice(0, before.indexOf(last) + 1), ...after.slice(next)];
}

/** Yields `{ words, seconds }` after each piece: the words that are settled by it, and the time done. */
export async function* transcribe(model, samples) {
  const size = Math.round(model.rate / FRAMES_A_SECOND);
  const energy = loudness(samples, size);
  const loud = loudLevel(energy.filter((value) => value > 0));
  const timeOf = (frame) => Math.min(frame * size, samples.length) / model.rate;
  const hear = (start, stop) =>
    model.hear(samples.subarray(start * size, stop * size), timeOf(start));

  // A voice, unlike hiss, has loud frames and quiet ones.
  const isWorthHearing = (piece) =>
    piece.length > 4 &&
    (loudLevel(piece) > 4 * piece.toSorted()[piece.length >> 3] || loudLevel(piece) > loud / 4);

  async function hearAll(start, stop) {
    if (!isWorthHearing(energy.subarray(start, stop))) return [];
    const words = await hear(start, stop);
    const threshold = loudLevel(energy.subarray(start, stop)) / 100;
    const edges = words.flatMap((word) => [word.start, word.end]);
    const frames = [start, ...edges.map((time) => Math.round((time * model.rate) / size)), stop];
    for (let gap = 0; edges.length && gap < frames.length; gap += 2) {
      const [from, to] = frames.slice(gap, gap + 2);
      const voiced = energy.subarray(from, to).filter((value) => value > threshold);
      if (voiced.length >= SKIPPED_FRAMES) words.push(...(await hear(from, to)));
    }
    return words.toSorted((a, b) => a.start - b.start);
  }

  let held = [];
  for (let start = 0; start < energy.length;) {
    const [stop, next] = nextCut(energy.subarray(start)).map((frames) => start + frames);
    const heard = await hearAll(start, stop);
    const words = held.length ? spliced(held, heard, timeOf(start + OVERLAP)) : heard;
    // Words in an overlap wait for the next piece.
    held = next < stop ? words.filter((word) => word.end > timeOf(next)) : [];
    yield { words: words.filter((word) => !held.includes(word)), seconds: timeOf(stop) };
    start = next;
  }
}
