// Runs a file from `s2s export` whose source is characters and whose target is words, such as phones.
// The page loads onnxruntime-web as `ort`, and protobuf.js as `protobuf`.

import { Reader } from "./reader.js";

const FORMAT_VERSION = 1;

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

function int64Tensor(numbers, shape) {
  return new ort.Tensor("int64", BigInt64Array.from(numbers, BigInt), shape);
}

export class Pronouncer {
  static async load(url) {
    if (!globalThis.ort || !globalThis.protobuf) {
      throw new Error("The page's libraries are missing. Run npm install in its folder.");
    }
    const response = await fetch(url);
    if (!response.ok) throw new Error(`There is no ${url} beside this page. Write it with s2s export.`);
    const bytes = new Uint8Array(await response.arrayBuffer());
    const metadata = readMetadata(bytes);
    if (Number(metadata["s2s.version"]) !== FORMAT_VERSION) {
      throw new Error(`${url} is damaged, or is no s2s export of version ${FORMAT_VERSION}. Write it with s2s export.`);
    }
    const session = await ort.InferenceSession.create(bytes).catch((cause) => {
      throw new Error(`${url} is damaged, or this browser cannot run it. Write it again with s2s export.`, { cause });
    });
    const model = JSON.parse(metadata["s2s.model"]);
    const takesWords = model.source.tokenizer === "char" && model.profile?.unit !== "sentences";
    if (!takesWords || model.target.tokenizer !== "word" || session.inputNames.length > 2) {
      throw new Error("This page needs a word model with --tokenizer char:word, and no copying, factors or features.");
    }
    return new Pronouncer(session, model);
  }

  constructor(session, model) {
    this.session = session;
    this.model = model;
    this.reader = new Reader(model);
  }

  async search(ids) {
    const output = await this.session.run({
      source: int64Tensor(ids, [1, ids.length]),
      lengths: int64Tensor([ids.length], [1]),
    });
    const phones = Array.from(output.ids.data, (id) => this.model.target.vocabulary[Number(id)]);
    return { phones, isWhole: output.finished.data[0] && !output.outdone.data[0] };
  }

  // The phones are those that `s2s translate` gives for this line.
  async pronounce(line) {
    const { parts, skipped } = this.reader.read(line);
    const rows = parts.flatMap((part) => this.reader.rows(part));
    const found = [];
    for (const row of rows) found.push(await this.search(row));

    const warnings = [];
    if (!parts.length) warnings.push("The model can read no word of this.");
    else if (skipped.length) warnings.push(`Read without ${skipped.join(" ")}, which the model lacks.`);
    if (rows.length > parts.length) warnings.push("This is too long for the model, so it is read in pieces.");
    if (!found.every(({ isWhole }) => isWhole)) warnings.push("This may be cut short.");
    return { phones: found.flatMap(({ phones }) => phones).join(" "), warning: warnings.join(" ") };
  }
}
