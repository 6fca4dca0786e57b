// Markdown within a block: emphasis, code, links and formulas. The result is flat, so that no text
// can make anything recurse, and a mark that has no partner yet stays text.

/**
 * @typedef {{type: "text" | "code", text: string}
 *   | {type: "open", tag: "em" | "strong" | "s"}
 *   | {type: "link", address: string, isImage: boolean}
 *   | {type: "close" | "break"}} Piece
 */
/**
 * Adjacent `*`, `_` or `~`, of which `unused` have not become tags.
 * @typedef {object} Run
 * @property {"run"} type
 * @property {string} marks
 * @property {number} unused
 * @property {boolean} canOpen
 * @property {boolean} canClose
 * @property {("em" | "strong" | "s")[]} opens Innermost first.
 * @property {number} closes
 */

/** No formula holds its own opening mark, which keeps the search linear, or a code span. */
const FORMULAS = [
  /\\\((?:[^\\`]|\\[^()]){1,4096}\\\)/,
  /\\\[(?:[^\\`]|\\[^[\]]){1,4096}\\\]/,
  /\$\$(?!\*\*)(?:[^\\`$]|\\[^]){1,4096}\$\$/,
  // Not the text between two prices or two shell variables.
  /\$(?!\s|[\d.,]{0,32}\*\*)(?:[^\\`$\n]|\\.){1,4096}(?<!\s)\$(?![a-zA-Z\d{])/,
];
const SPECIAL = new RegExp(
  [
    new RegExp(`(?<formula>${FORMULAS.map((it) => it.source).join("|")})`),
    /\\[!-/:-@[-`{-~]|&#?\w{2,8};/,
    /`+|\*+|_+|~+|!?\[|\]|\\?\n|<br ?\/?>/,
    /<(?:https?:\/\/|mailto:)[^\s<>]{1,2048}>|\bhttps?:\/\/[^\s<>[\]"`]{1,2048}/,
  ]
    .map((part) => part.source)
    .join("|"),
  "g",
);
const DESTINATION =
  /\( ?(?:<([^<>\n]{0,2048})>|((?:[^\s()]|\([^\s()]{0,256}\)){0,2048}))(?: "[^"\n]{0,256}")? ?\)/y;
const SCHEMES = ["http:", "https:", "mailto:"];
const ENTITIES = new Map(
  Object.entries({ amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", nbsp: "\u00a0" }),
);

/**
 * @param {string} text
 * @returns {Piece[]}
 */
export function parseInline(text) {
  /** @type {(Piece | Run)[]} */
  const pieces = [];
  /** @type {Run[]} */
  const runs = [];
  /** @type {{piece: number, run: number, isImage: boolean}[]} */
  const brackets = [];
  const closingTicks = ticksOf(text);
  const addText = (/** @type {string} */ text) => pieces.push({ type: "text", text });

  let at = 0;
  while (at < text.length) {
    SPECIAL.lastIndex = at;
    const match = SPECIAL.exec(text);
    addText(text.slice(at, match?.index));
    if (!match) break;
    const [mark] = match;
    at = match.index + mark.length;

    if (match.groups?.formula) {
      mark.split("\n").forEach((line, index) => {
        if (index > 0) pieces.push({ type: "break" });
        addText(line);
      });
    } else if (mark.endsWith("\n") || mark.startsWith("<br")) {
      pieces.push({ type: "break" });
    } else if (mark[0] === "\\" || mark[0] === "&") {
      addText(unescaped(mark));
    } else if (mark[0] === "`") {
      const end = closingTicks(mark.length, at);
      if (end === undefined) addText(mark);
      else pieces.push({ type: "code", text: unpadded(text.slice(at, end)) });
      if (end !== undefined) at = end + mark.length;
    } else if ("*_~".includes(mark[0])) {
      const run = runOf(mark, text[match.index - 1], text[at]);
      runs.push(run);
      pieces.push(run);
    } else if (mark.endsWith("[")) {
      brackets.push({ piece: pieces.length, run: runs.length, isImage: mark === "![" });
      addText(mark);
    } else if (mark === "]") {
      const bracket = brackets.pop();
      DESTINATION.lastIndex = at;
      const destination = bracket && DESTINATION.exec(text);
      if (!destination) {
        addText(mark);
        continue;
      }
      const address = destination[1] ?? destination[2];
      at = DESTINATION.lastIndex;
      if (!canLinkTo(address)) {
        addText(mark + destination[0]);
        continue;
      }
      pieces[bracket.piece] = { type: "link", address, isImage: bracket.isImage };
      pieces.push({ type: "close" });
      pair(runs.splice(bracket.run));
    } else {
      const address = mark[0] === "<" ? mark.slice(1, -1) : withoutPunctuation(mark);
      if (mark[0] !== "<") at = match.index + address.length;
      if (!canLinkTo(address)) {
        addText(text.slice(match.index, at));
        continue;
      }
      pieces.push({ type: "link", address, isImage: false });
      pieces.push({ type: "text", text: address }, { type: "close" });
    }
  }
  pair(runs);
  return joined(pieces.flatMap((piece) => (piece.type === "run" ? piecesOf(piece) : piece)));
}

/** @param {string} address A relative one would call this server, so it makes no link. */
function canLinkTo(address) {
  return URL.canParse(address) && SCHEMES.includes(new URL(address).protocol);
}

/** @param {Piece[]} pieces Adjacent texts become one. The DOM takes quadratic time to do that. */
function joined(pieces) {
  /** @type {Piece[]} */
  const result = [];
  for (const piece of pieces) {
    const last = result.at(-1);
    if (piece.type === "text" && last?.type === "text") last.text += piece.text;
    else if (piece.type !== "text" || piece.text) result.push(piece);
  }
  return result;
}

/** @param {string} mark A backslash and a character, or an entity. */
function unescaped(mark) {
  if (mark[0] === "\\") return mark[1];
  const name = mark.slice(1, -1);
  const code = name[0] === "#" ? Number(`0${name.slice(1)}`) : NaN;
  const isCharacter = Number.isInteger(code) && code > 0 && code <= 0x10ffff;
  return isCharacter ? String.fromCodePoint(code) : (ENTITIES.get(name) ?? mark);
}

/**
 * Finds the next run of just so many backticks. The places asked about must not go backwards.
 * @param {string} text
 * @returns {(length: number, from: number) => number | undefined}
 */
function ticksOf(text) {
  /** @type {Map<number, number[]>} */
  const places = new Map();
  for (const { 0: ticks, index } of [...text.matchAll(/`+/g)].reverse()) {
    if (!places.get(ticks.length)?.push(index)) places.set(ticks.length, [index]);
  }
  return (length, from) => {
    const rest = places.get(length) ?? [];
    while ((rest.at(-1) ?? from) < from) rest.pop();
    return rest.at(-1);
  };
}

/** @param {string} code */
function unpadded(code) {
  const line = code.replaceAll("\n", " ");
  return line.startsWith(" ") && line.endsWith(" ") && line.trim() ? line.slice(1, -1) : line;
}

/** @param {string} address A bare one, which may end a sentence or stand in brackets. */
function withoutPunctuation(address) {
  let unopened = address.split(")").length - address.split("(").length;
  let end = address.length;
  while (".,:;!?*_~'".includes(address[end - 1]) || (address[end - 1] === ")" && unopened-- > 0)) {
    end--;
  }
  return address.slice(0, end);
}

/**
 * By CommonMark's rules for flanking, except that stars between digits are arithmetic.
 * @param {string} marks
 * @returns {Run}
 */
function runOf(marks, before = " ", after = " ") {
  const isPunctuation = (/** @type {string} */ it) => /[\p{P}\p{S}]/u.test(it);
  const leans = (/** @type {string} */ inner, /** @type {string} */ outer) =>
    !/\s/.test(inner) && (!isPunctuation(inner) || /\s/.test(outer) || isPunctuation(outer));
  const [left, right] = [leans(after, before), leans(before, after)];
  const isArithmetic = marks[0] === "*" && /\d\d/.test(before + after);
  const counts = !isArithmetic && (marks[0] !== "~" || marks.length === 2);
  const splitsWords = marks[0] !== "_";
  const canOpen = counts && left && (splitsWords || !right || isPunctuation(before));
  const canClose = counts && right && (splitsWords || !left || isPunctuation(after));
  return { type: "run", marks, unused: marks.length, canOpen, canClose, opens: [], closes: 0 };
}

/** @param {Run[]} runs Each that can close takes the nearest open one that suits it. */
function pair(runs) {
  /** @type {Run[]} */
  const open = [];
  /** For each kind of closer, how many of `open` are known not to suit. This keeps it linear. */
  const floors = new Map();
  for (const run of runs) {
    const kind = `${run.marks[0]} ${run.canOpen} ${run.marks.length % 3}`;
    while (run.canClose && run.unused > 0) {
      const floor = floors.get(kind) ?? 0;
      let index = open.length - 1;
      while (index >= floor && !suits(open[index], run)) index--;
      if (index < floor) {
        floors.set(kind, open.length);
        break;
      }
      const opener = open[index];
      const used = Math.min(opener.unused, run.unused, 2);
      opener.opens.push(run.marks[0] === "~" ? "s" : used === 2 ? "strong" : "em");
      run.closes++;
      opener.unused -= used;
      run.unused -= used;
      open.length = opener.unused > 0 ? index + 1 : index;
      for (const [other, height] of floors) floors.set(other, Math.min(height, open.length));
    }
    if (run.canOpen && run.unused > 0) open.push(run);
  }
}

/** @type {(opener: Run, closer: Run) => boolean} */
function suits(opener, closer) {
  const [first, second] = [opener.marks.length, closer.marks.length];
  // CommonMark's rule of three, which makes `*a**b**c*` nest.
  const clashes =
    (opener.canClose || closer.canOpen) && (first + second) % 3 === 0 && first % 3 > 0;
  return opener.marks[0] === closer.marks[0] && !clashes;
}

/** @type {(run: Run) => Piece[]} */
function piecesOf({ marks, unused, opens, closes }) {
  return [
    ...Array(closes).fill({ type: "close" }),
    { type: "text", text: marks.slice(0, unused) },
    ...opens.reverse().map((tag) => ({ type: "open", tag })),
  ];
}
