// Finds the words of a line that a word model can read, in the characters and the case that it knows.
// It follows s2s/text/words.py and spelling.py for a model that does not copy, and a test holds them equal.

const APOSTROPHES = "'’‘ʼ`´′";
const SAME_MARKS = [APOSTROPHES, '"“”„«»″', "-‐‑‒–—−"];
const PLAIN_LETTERS = { œ: "oe", æ: "ae", ß: "ss", ø: "o", ł: "l", đ: "d", ı: "i" };
const SPACE = "\u2581"; // a space, among the model's tokens
const SPECIAL_COUNT = 4;

const NON_SPACE = /[^\p{White_Space}\0\x1c-\x1f]+/gu;
const LETTER = /[\p{L}\p{Nl}\p{No}]/u;
const INVISIBLE = /(?![\u0600-\u0605\u06dd\u0890\u0891\u08e2])[\p{Cf}\p{Variation_Selector}]/u;

const capitalsIn = (text) => text.match(/\p{Uppercase}/gu)?.length ?? 0;
const isLower = (text) => /\p{Lowercase}/u.test(text) && !/[\p{Uppercase}\p{Lt}]/u.test(text);
const isUpper = (text) => /\p{Uppercase}/u.test(text) && !/[\p{Lowercase}\p{Lt}]/u.test(text);
const isWithinAWord = (character) => APOSTROPHES.includes(character) || /[\p{L}\p{M}]/u.test(character);
const isSilent = (character) =>
  APOSTROPHES.includes(character) || /(?![#%&*/@\\§¶‰])[\p{P}\s]/u.test(character) || INVISIBLE.test(character);
const countSpoken = (texts) => [...texts.join("")].filter((character) => !isSilent(character)).length;
const withoutAccents = (text) => text.normalize("NFKD").replace(/\p{Mn}/gu, "");

// For a file that was exported without a profile, as in s2s/text/guessing.py.
function guessProfile(characters) {
  const common = characters.slice(0, 20).join("");
  const letters = [...common].filter((character) => LETTER.test(character)).join("");
  return {
    reads_wordless: !letters || /(?<![\p{L}\p{N}])\p{Nd}|[A-Za-z]\p{Nd}/u.test(common),
    case: isUpper(letters) ? "upper" : "any",
    most_capitals: letters === letters.toLowerCase() ? 1 : Infinity,
    most_words: common.includes(" ") ? Infinity : 1,
  };
}

export class Reader {
  constructor(model) {
    const characters = model.source.vocabulary.slice(SPECIAL_COUNT).map((token) => (token === SPACE ? " " : token));
    this.model = model;
    this.ids = new Map(characters.map((character, index) => [character, SPECIAL_COUNT + index]));
    this.profile = model.profile ?? guessProfile(characters);
    this.inItsScript = new Map(Object.entries(model.look_alikes?.in_its_script ?? {}));
    this.inAnotherScript = new Map(Object.entries(model.look_alikes?.in_another_script ?? {}));
  }

  knows(text) {
    return [...text].every((character) => this.ids.has(character));
  }

  lower(text) {
    const undotted = text.replace(/İ|I\u0307/g, "i");
    return (this.ids.has("ı") ? undotted.replaceAll("I", "ı") : undotted).toLowerCase();
  }

  upper(text) {
    return (this.ids.has("ı") ? text.replaceAll("i", "İ") : text).toUpperCase();
  }

  cleaned(text) {
    const { lowercase, unicode_normalization: form } = this.model;
    const cased = lowercase ? text.toLowerCase() : text;
    return form === "none" ? cased : cased.normalize(form.toUpperCase());
  }

  inUsualCase(word) {
    if (this.profile.case === "upper") return this.upper(word);
    const parts = word.split("-");
    return parts.map((part) => this.partInUsualCase(part)).join("-");
  }

  partInUsualCase(typed) {
    const most = this.profile.most_capitals;
    const part = capitalsIn(typed) > most && (isUpper(typed) || most === 1) ? this.lower(typed) : typed;
    if (this.profile.case !== "title" || !isLower(part)) return part;
    const [first, ...rest] = part;
    return this.ids.has(this.upper(first)) ? this.upper(first) + rest.join("") : part;
  }

  // `small` is its small letter, which may depend on its place.
  *equivalents(character, small) {
    yield small;
    yield* SAME_MARKS.find((marks) => marks.includes(character)) ?? "";
    if (/\P{ASCII}/u.test(character) && !this.ids.has(this.upper(character))) {
      yield* [character, small].flatMap((letter) => this.inItsScript.get(letter) ?? []);
    }
    if ([...this.upper(character)].length === 1) yield this.upper(character);
    for (const plain of [character.normalize("NFKC"), withoutAccents(character), PLAIN_LETTERS[small]]) {
      if (plain === undefined || plain.includes(" ")) continue;
      const isSpeltOut = /\p{So}/u.test(character) && /^\p{L}+$/u.test(plain); // as ™ is by TM
      if (!isSpeltOut) yield* [plain, this.lower(plain), this.upper(plain)];
    }
  }

  inAlphabet(word) {
    const characters = [...word];
    let small = [...this.lower(word)];
    if (small.length !== characters.length) small = characters.map((character) => [...this.lower(character)][0]);
    const spelt = characters.map((character, index) => {
      if (this.ids.has(character)) return character;
      if (INVISIBLE.test(character)) return "";
      return [...this.equivalents(character, small[index])].find((text) => this.knows(text)) ?? character;
    });
    return this.inOneScript(spelt.join(""));
  }

  // A letter of another script stands for the one that it looks like only among the letters of a known word.
  inOneScript(word) {
    const lettersOf = (text) => text.match(/\p{L}/gu) ?? [];
    const isKnown = (letter) => this.ids.has(letter);
    if (lettersOf(word).every(isKnown) || !lettersOf(word).some(isKnown)) return word;
    const replaced = [...word].map((character) => this.inAnotherScript.get(character) ?? character).join("");
    return lettersOf(replaced).every(isKnown) ? replaced : word;
  }

  // The line with single spaces, the parts to search one at a time, and the characters that are skipped.
  // An unknown letter or apostrophe is skipped. Anything else that is unknown ends a word.
  // A part that is a whole word or phrase comes with its typed spelling.
  read(line) {
    const typed = [...line.matchAll(NON_SPACE)];
    const words = typed.map(([word]) => this.inAlphabet(this.inUsualCase(this.cleaned(word))));
    const skipped = new Set([...words.join("")].filter((character) => !this.ids.has(character)));
    const replacement = (character) => (isWithinAWord(character) ? "" : " ");
    let parts = words.flatMap((word, index) => {
      const known = [...word].map((character) => (skipped.has(character) ? replacement(character) : character));
      const [start, end] = [typed[index].index, typed[index].index + typed[index][0].length];
      return (known.join("").match(NON_SPACE) ?? []).map((text) => ({ text, start, end }));
    });
    if (parts.length && this.ids.has(" ") && parts.length <= this.profile.most_words) {
      parts = [{ text: parts.map(({ text }) => text).join(" "), start: parts[0].start, end: parts.at(-1).end }];
    }
    parts = parts.filter(({ text }) => this.profile.reads_wordless || LETTER.test(text));
    const isAlone = (part) => parts.every((other) => other === part || other.start !== part.start);
    return {
      text: typed.map(([word]) => word).join(" "),
      parts: parts.map((part) => ({ text: part.text, typed: isAlone(part) && line.slice(part.start, part.end) })),
      skipped: [...skipped],
      isPartial: countSpoken(words) > countSpoken(parts.map(({ text }) => text)),
    };
  }

  // Its ids, in rows that are short enough to search. They are cut between words if they can be.
  rows(part) {
    const longest = this.model.max_input_tokens;
    const rows = [];
    let rest = [...this.cleaned(part)];
    while (rest.length > longest) {
      const space = rest.lastIndexOf(" ", longest);
      rows.push(rest.slice(0, space > 0 ? space : longest));
      rest = rest.slice(space > 0 ? space + 1 : longest);
    }
    return [...rows, rest].map((row) => row.map((character) => this.ids.get(character) ?? 1));
  }
}
