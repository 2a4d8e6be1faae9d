// A transcript as text, SRT or WebVTT.

const [LINE, MIN_SECONDS, MAX_SECONDS, LONG_PAUSE_SECONDS] = [42, 1, 7, 1.5];
const TITLE = /^(?:Mrs?|Ms|Dr|Prof|St|Sra?|Mme|Hr|\p{Lu})\.$/u;
const SENTENCE_END = /\p{Sentence_Terminal}[\p{Pf}\p{Pe}"']*$/u;
const SRT_LOOKALIKES = { "<": "‹", ">": "›", "{": "❴", "}": "❵" };
const VTT_ESCAPES = { "<": "&lt;", ">": "&gt;", "&": "&amp;" };

const textOf = (words) =>
  words
    .map((word) => (word.joined ? "" : " ") + word.text)
    .join("")
    .trim();

/** The words on one line, or on the two most even ones. */
function linesOf(words) {
  if (textOf(words).length <= LINE || words.length === 1) return [textOf(words)];
  const longest = (lines) => Math.max(...lines.map((line) => line.length));
  const splits = words
    .slice(1)
    .map((_, at) => [words.slice(0, at + 1), words.slice(at + 1)].map(textOf));
  return splits.reduce((best, lines) => (longest(lines) < longest(best) ? lines : best));
}

function cuesOf(words) {
  const cues = [];
  for (const word of words) {
    const cue = cues.at(-1) ?? [];
    const last = cue.at(-1);
    const isFull = () =>
      word.end - cue[0].start > MAX_SECONDS ||
      linesOf([...cue, word]).some((line) => line.length > LINE);
    const hasEnded = () =>
      word.start - last.end > LONG_PAUSE_SECONDS ||
      (SENTENCE_END.test(last.text) &&
        !/^\p{Ll}/u.test(word.text) &&
        word.start - cue[0].start >= MIN_SECONDS);
    if (!last) cues.push([word]);
    else if (TITLE.test(last.text) && cue.length > 1 && isFull()) cues.push([cue.pop(), word]);
    else if (!TITLE.test(last.text) && (isFull() || hasEnded())) cues.push([word]);
    else cue.push(word);
  }
  return cues;
}

function blocks(words, separator, replacements) {
  const clock = (seconds) =>
    new Date(seconds * 1000).toISOString().slice(11, 23).replace(".", separator);
  return cuesOf(words).map((cue, index, cues) => {
    const wanted = Math.max(cue.at(-1).end, cue[0].start + MIN_SECONDS);
    const end = Math.min(wanted, cues[index + 1]?.[0].start ?? wanted);
    const text = linesOf(cue)
      .join("\n")
      .replace(/./g, (letter) => replacements[letter] ?? letter);
    return `${clock(cue[0].start)} --> ${clock(end)}\n${text}\n\n`;
  });
}

export const FORMATS = {
  txt: (words) => `${textOf(words)}\n`,
  srt: (words) =>
    blocks(words, ",", SRT_LOOKALIKES)
      .map((block, i) => `${i + 1}\n${block}`)
      .join(""),
  vtt: (words) => `WEBVTT\n\n${blocks(words, ".", VTT_ESCAPES).join("")}`,
};

export function save(words, name, format) {
  const href = URL.createObjectURL(new Blob([FORMATS[format](words)], { type: "text/plain" }));
  const download = `${name.replace(/\.[^.]*$/, "")}.${format}`;
  Object.assign(document.createElement("a"), { href, download }).click();
  URL.revokeObjectURL(href);
}
