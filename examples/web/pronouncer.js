// Runs a file from `s2s export` whose source is characters and whose target is words, such as phones.
// The page loads onnxruntime-web as `ort`, and protobuf.js as `protobuf`.

const FORMAT_VERSION = 1;
const UNKNOWN_ID = 1;

// onnxruntime-web does not show a file's metadata, so this reads that one field of ONNX's schema.
function readMetadata(bytes) {
  const schema = protobuf.Root.fromJSON({
    nested: {
      Entry: { fields: { key: { type: "string", id: 1 }, value: { type: "string", id: 2 } } },
      Model: { fields: { metadata: { rule: "repeated", type: "Entry", id: 14 } } },
    },
  });
  const entries = schema.lookupType("Model").decode(bytes).metadata;
  return Object.fromEntries(entries.map(({ key, value }) => [key, value]));
}

function int64Tensor(numbers, shape) {
  return new ort.Tensor("int64", BigInt64Array.from(numbers, BigInt), shape);
}

export class Pronouncer {
  static async load(url) {
    const response = await fetch(url);
    if (!response.ok) throw new Error(`There is no ${url} beside this page. Write it with s2s export.`);
    const bytes = new Uint8Array(await response.arrayBuffer());
    const session = await ort.InferenceSession.create(bytes);

    const metadata = readMetadata(bytes);
    if (Number(metadata["s2s.version"]) !== FORMAT_VERSION) {
      throw new Error(`${url} is not an s2s export of format version ${FORMAT_VERSION}.`);
    }
    const model = JSON.parse(metadata["s2s.model"]);
    if (model.source.tokenizer !== "char" || model.target.tokenizer !== "word" || session.inputNames.length > 2) {
      throw new Error("This page needs a model with --tokenizer char:word, and no copying, factors or features.");
    }
    return new Pronouncer(session, model);
  }

  constructor(session, model) {
    this.session = session;
    this.model = model;
    this.ids = new Map(model.source.vocabulary.map((token, id) => [token, id]));
  }

  // A capital that the model lacks is read as its small letter.
  letters(word) {
    const { lowercase, unicode_normalization: form } = this.model;
    const cased = lowercase ? word.toLowerCase() : word;
    const letters = [...(form === "none" ? cased : cased.normalize(form.toUpperCase()))];
    return letters.map((letter) => (this.ids.has(letter) ? letter : letter.toLowerCase()));
  }

  async pronounceOne(word) {
    const letters = this.letters(word);
    if (letters.length > this.model.max_input_tokens) {
      return { word, phones: "", warning: `The model takes at most ${this.model.max_input_tokens} letters.` };
    }
    const ids = letters.map((letter) => this.ids.get(letter) ?? UNKNOWN_ID);
    const output = await this.session.run({
      source: int64Tensor(ids, [1, ids.length]),
      lengths: int64Tensor([ids.length], [1]),
    });
    const phones = Array.from(output.ids.data, (id) => this.model.target.vocabulary[Number(id)]).join(" ");

    const warnings = [];
    const unknown = new Set(letters.filter((letter) => !this.ids.has(letter)));
    if (unknown.size) warnings.push(`The model lacks ${[...unknown].join(" ")}.`);
    if (!output.finished.data[0] || output.outdone.data[0]) warnings.push("This may be cut short.");
    return { word, phones, warning: warnings.join(" ") };
  }

  async pronounce(words) {
    const results = [];
    for (const word of words) results.push(await this.pronounceOne(word));
    return results;
  }
}
