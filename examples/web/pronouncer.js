// Runs a file from `s2s export` whose source is characters and whose target is words, such as phones.
// The page loads onnxruntime-web as `ort`, and protobuf.js as `protobuf`.

import { Reader } from "./reader.js";

const FORMAT_VERSIONS = ["1", "2", "3"];

// onnxruntime-web does not show a file's metadata, so this reads that one field of ONNX's schema.
function readMetadata(bytes) {
  const schema = protobuf.Root.fromJSON({
    nested: {
      Entry: { fields: { key: { type: "string", id: 1 }, value: { type: "string", id: 2 } } },
      Model: { fields: { metadata: { rule: "repeated", type: "Entry", id: 14 } } },
    },
  });
  try {
    const entries = schema.lookupType("Model").decode(bytes).metadata;
    return Object.fromEntries(entries.map(({ key, value }) => [key, value]));
  } catch {
    return {};
  }
}

// Maps each known word to its answers. Version 3 holds them as compressed JSON, and version 2 as a list of rows.
async function readKnownWords(stored) {
  const known = new Map();
  const add = (word, variants, probability, origin) =>
    known.set(word, { phones: variants.slice(0, 1), variants, probability, origin, isWhole: true });
  if (Array.isArray(stored)) {
    for (const [word, , variants, [probability], origin] of stored) add(word, variants, probability, origin);
    return known;
  }
  const packed = new Blob([Uint8Array.from(atob(stored), (character) => character.charCodeAt(0))]);
  const fields = await new Response(packed.stream().pipeThrough(new DecompressionStream("deflate"))).json();
  const probabilities = new Map(Object.entries(fields.probabilities));
  for (const [word, answers] of Object.entries(fields.table)) {
    add(word, answers.split("\t"), probabilities.get(word)?.[0] ?? 1, "table");
  }
  for (const [word, answers] of Object.entries(fields.dictionary)) add(word, answers.split("\t"), 1, "dictionary");
  return known;
}

async function fetchModel(url) {
  const unreachable = (cause) => {
    throw new Error(`${url} could not be fetched. Check the connection, and reload the page.`, { cause });
  };
  const response = await fetch(url).catch(unreachable);
  if (response.status === 404) throw new Error(`There is no ${url} beside this page. Write it with s2s export.`);
  if (!response.ok) unreachable(response.status);
  return new Uint8Array(await response.arrayBuffer().catch(unreachable));
}

// onnxruntime-web fetches its own code when the first session is made, and then reports only a missing "backend".
async function openSession(bytes, url) {
  return ort.InferenceSession.create(bytes).catch((cause) => {
    const problem = /backend/.test(cause.message)
      ? "ort-wasm-simd-threaded.wasm, or the .mjs file beside it, could not be loaded. Check that the site has both."
      : `${url} is damaged, or this browser cannot run it. Write it again with s2s export.`;
    throw new Error(problem, { cause });
  });
}

function int64Tensor(numbers, shape) {
  return new ort.Tensor("int64", BigInt64Array.from(numbers, BigInt), shape);
}

export class Pronouncer {
  static async load(url) {
    if (!globalThis.ort || !globalThis.protobuf) {
      throw new Error("The page's libraries are missing. Run npm install in its folder.");
    }
    const bytes = await fetchModel(url);
    const metadata = readMetadata(bytes);
    if (!FORMAT_VERSIONS.includes(metadata["s2s.version"])) {
      throw new Error(`${url} is damaged, or is no s2s export that this page knows. Write it with s2s export.`);
    }
    const session = await openSession(bytes, url);
    const model = JSON.parse(metadata["s2s.model"]);
    const takesWords = model.source.tokenizer === "char" && !["sentences", "lines"].includes(model.profile?.unit);
    if (!takesWords || model.target.tokenizer !== "word" || model.copy || session.inputNames.length > 2) {
      throw new Error("This page needs a word model with --tokenizer char:word, and no copying, factors or features.");
    }
    return new Pronouncer(session, model, await readKnownWords(model.known_words ?? []));
  }

  constructor(session, model, known) {
    this.session = session;
    this.model = model;
    this.reader = new Reader(model);
    this.known = known;
  }

  async search(ids) {
    const output = await this.session.run({
      source: int64Tensor(ids, [1, ids.length]),
      lengths: int64Tensor([ids.length], [1]),
    });
    // A label is the phones of one letter. It may be empty, and a tab in it stands for the letter itself.
    const { source, target, labels } = this.model;
    const spell = (id, place) => labels?.[id].replace("\t", () => source.vocabulary[ids[place]]) ?? target.vocabulary[id];
    const phones = Array.from(output.ids.data, Number).map(spell).filter(Boolean);
    const isWhole = output.finished.data[0] && !output.outdone.data[0];
    return { phones, probability: output.probabilities?.data[0], origin: "model", isWhole };
  }

  // The dictionary wins over the table, and the typed spelling over the one that the model reads.
  lookUp(...spellings) {
    const entries = spellings.map((spelling) => this.known.get(this.reader.cleaned(spelling))).filter(Boolean);
    return entries.find(({ origin }) => origin === "dictionary") ?? entries[0];
  }

  // The phones and their probability are those that `s2s translate` gives for this line.
  async pronounce(line) {
    const { text, parts, skipped, isPartial } = this.reader.read(line);
    const whole = this.lookUp(text);
    const found = whole ? [whole] : [];
    for (const part of whole ? [] : parts) {
      const entry = this.lookUp(...(part.typed ? [part.typed] : []), part.text);
      if (entry) found.push(entry);
      else for (const row of this.reader.rows(part.text)) found.push(await this.search(row));
    }

    const warnings = [];
    if (!found.length) warnings.push("The model can read no word of this.");
    else if (skipped.length && !whole) warnings.push(`Read without ${skipped.join(" ")}, which the model lacks.`);
    if (!whole && found.length > parts.length) warnings.push("This is too long for the model, so it is read in pieces.");
    if (!found.every(({ isWhole }) => isWhole)) warnings.push("This may be cut short.");
    const isCalibrated = found.length && found.every(({ probability }) => probability !== undefined);
    const product = found.reduce((product, { probability }) => product * probability, 1);
    const phones = found.flatMap(({ phones }) => phones).join(" ");
    const isKnown = found.length > 0 && found.every(({ origin }) => origin !== "model") && Boolean(whole || !isPartial);
    return {
      phones,
      variants: isKnown && found.length === 1 ? found[0].variants : [phones],
      isKnown,
      probability: isCalibrated && (whole || !isPartial) ? product : null,
      warning: warnings.join(" "),
    };
  }
}
