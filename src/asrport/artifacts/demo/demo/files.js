// A bundle's files: downloaded once, checked, and then taken from the browser's cache.

const BUNDLE = new URL("..", import.meta.url);
const keyOf = (file) => new URL(`sha256/${file.sha256}`, BUNDLE).href;

export const bundleUrl = (path) =>
  new URL(path.split("/").map(encodeURIComponent).join("/"), BUNDLE);

export async function fetchOrExplain(path, signal) {
  const response = await fetch(bundleUrl(path), { signal, cache: "no-store" }).catch((error) => {
    throw signal?.aborted ? error : new Error(`the server did not answer for ${path}`);
  });
  if (!response.ok) throw new Error(`the server has no ${path} (HTTP ${response.status})`);
  return response;
}

async function download(file, signal, onBytes) {
  const reader = (await fetchOrExplain(file.path, signal)).body.getReader();
  const data = new Uint8Array(file.bytes);
  let filled = 0;
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    if (filled + part.value.length <= data.length) data.set(part.value, filled);
    filled += part.value.length;
    onBytes(part.value.length);
  }
  // Only a secure page has `subtle`, and only such a page has a cache to keep clean.
  const digest = crypto.subtle && new Uint8Array(await crypto.subtle.digest("SHA-256", data));
  if (filled !== file.bytes || (digest && digest.toHex() !== file.sha256)) {
    throw new Error(`${file.path} is damaged. Run \`asrport verify\` on the bundle`);
  }
  return data;
}

/** The files' bytes by path. `onProgress` is told the bytes that have come, and their total. */
export async function loadFiles(manifest, paths, signal, onProgress) {
  const cache = await globalThis.caches?.open(`asrport ${BUNDLE.pathname}`).catch(() => null);
  const current = new Set(manifest.files.map(keyOf));
  for (const request of (await cache?.keys()) ?? []) {
    if (!current.has(request.url)) await cache.delete(request);
  }
  const files = manifest.files.filter((file) => paths.includes(file.path));
  const total = files.reduce((sum, file) => sum + file.bytes, 0);
  const loaded = new Map();
  let done = 0;
  const onBytes = (count) => {
    done += count;
    onProgress(done, total);
  };
  for (const file of files) {
    const kept = await cache?.match(keyOf(file));
    if (kept) {
      loaded.set(file.path, await kept.bytes());
      done += file.bytes;
    } else {
      loaded.set(file.path, await download(file, signal, onBytes));
      // A full cache only means that the next visit downloads it again.
      await cache?.put(keyOf(file), new Response(loaded.get(file.path))).catch(() => {});
    }
  }
  return loaded;
}
