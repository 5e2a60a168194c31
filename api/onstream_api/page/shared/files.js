// Lists the files that a user drops or chooses, with the label and the split that their folders give.

const SPLITS = new Map(
  Object.entries({ train: "train", training: "train", val: "val", valid: "val", validation: "val", dev: "val", test: "test", testing: "test" }),
);
const CLUTTER = /(^|\/)(\.[^/]*|__MACOSX|Thumbs\.db|desktop\.ini|[@#$]recycle(\.bin)?|#snapshot|@Recently-Snapshot|@eaDir|@__thumb)(\/|$)/i; // what systems leave in folders

const splitOf = (folder) => SPLITS.get(folder.trim().toLowerCase().replace(/^split=/, ""));

/**
 * Reads the folders as `--data` does. Folders such as `train` and `test` give the split, and the top
 * other folder is the label. A folder that holds all the others, or holds the splits, is only a wrapper.
 */
function described(entries) {
  const kept = entries.filter(({ path }) => !CLUTTER.test(path));
  const paths = kept.map(({ path }) => path.split("/").slice(0, -1).filter(Boolean));
  const hasHeldOut = paths.flat().some((folder) => ["val", "test"].includes(splitOf(folder)));
  const hasClasses = paths.some((folders) => folders.length > 1 && !splitOf(folders.at(-1)));
  const photos = kept.map(({ file }, n) => {
    // `vehicles/train` beside `vehicles/car` is a class.
    const isSplit = (folder, depth) => splitOf(folder) && (hasHeldOut || !hasClasses || depth < paths[n].length - 1);
    const at = paths[n].findIndex(isSplit);
    const [above, below] = at < 0 ? [paths[n], []] : [paths[n].slice(0, at), paths[n].slice(at + 1)];
    return { file, above, below, split: at < 0 ? null : splitOf(paths[n][at]) };
  });
  let wrappers = 0;
  const next = () => new Set(photos.map(({ above }) => above[wrappers]).filter(Boolean));
  while (next().size === 1) wrappers++;
  return photos.map(({ file, above, below, split }) => ({ file, split, label: above[wrappers] ?? below[0] ?? above.at(-1) ?? "" }));
}

const entryOf = (file) => ({ file, path: file.webkitRelativePath || file.name });

export const chosen = (files) => described([...files].map(entryOf));

const result = (object, method) => new Promise((resolve, reject) => object[method](resolve, reject));

async function walk(entry) {
  if (entry.isFile) return { file: await result(entry, "file"), path: entry.fullPath };
  const [reader, children] = [entry.createReader(), []];
  for (let batch; (batch = await result(reader, "readEntries")).length; ) children.push(...batch);
  return (await Promise.all(children.map(walk))).flat();
}

/** The files of a drop, with those inside its folders. */
export async function dropped({ items }) {
  const files = [...items].filter((item) => item.kind === "file");
  const lists = files.map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? walk(entry) : entryOf(item.getAsFile());
  });
  return described((await Promise.all(lists)).flat());
}
