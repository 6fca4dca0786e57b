// Markdown's blocks: CommonMark's, less HTML and link definitions, plus GitHub's tables.
// Any text parses, in time that is linear in its length, so a half-written reply does too.

/**
 * @typedef {{type: "paragraph", text: string}
 *   | {type: "heading", level: number, text: string}
 *   | {type: "code", language: string, text: string}
 *   | {type: "rule"}
 *   | {type: "quote", blocks: Block[]}
 *   | {type: "list", start: number | undefined, items: Block[][]}
 *   | {type: "table", alignments: string[], head: string[], rows: string[][]}} Block
 */
/** @typedef {[Block, number] | undefined} Parsed A block and the line after it, if one starts here. */

/** Deeper quotes and lists stay text. */
const MAX_DEPTH = 12;
/** Short rows are padded, so more would let a little text make a great many cells. */
const MAX_COLUMNS = 32;
const MAX_FORMULA_LINES = 64;
const FORMULA_ENDS = new Map(Object.entries({ $$: "$$", "\\[": "\\]" }));
const FENCE = /^ {0,3}(`{3,}(?=[^`]*$)|~{3,})/;
const FENCE_END = /^ {0,3}(`{3,}|~{3,})\s*$/;
const HEADING = /^ {0,3}(#{1,6})(?:[ \t]|$)/;
/** Three marks at least, or a list's first dash would turn the line above into a heading. */
const UNDERLINE = /^ {0,3}(={3,}|-{3,})\s*$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( {0,3})(?:[-+*]|(\d{1,9})[.)])(?: {1,4}(?! )|[ \t]|$)/;

/**
 * @param {string} text
 * @returns {Block[]}
 */
export function parseBlocks(text) {
  return parseLines(text.split(/\r\n?|\n/), 0);
}

/**
 * @param {string[]} lines
 * @param {number} depth
 * @returns {Block[]}
 */
function parseLines(lines, depth) {
  const blocks = [];
  let at = 0;
  while (at < lines.length) {
    if (isBlank(lines[at])) {
      at++;
      continue;
    }
    const [block, next] =
      indentedCode(lines, at) ??
      fencedCode(lines, at) ??
      headingOrRule(lines, at) ??
      (depth < MAX_DEPTH ? (quote(lines, at, depth) ?? list(lines, at, depth)) : undefined) ??
      table(lines, at) ??
      paragraph(lines, at);
    blocks.push(block);
    at = next;
  }
  return blocks;
}

/** @type {(lines: string[], at: number) => Parsed} */
function indentedCode(lines, at) {
  if (indentOf(lines[at]) < 4) return undefined;
  const end = findLine(lines, at, (line) => !isBlank(line) && indentOf(line) < 4);
  const text = lines.slice(at, end).map((line) => dedent(line, 4));
  return [{ type: "code", language: "", text: text.join("\n").trimEnd() }, end];
}

/** @type {(lines: string[], at: number) => Parsed} */
function fencedCode(lines, at) {
  const [opening, fence] = FENCE.exec(lines[at]) ?? [];
  if (!opening) return undefined;
  const end = findLine(lines, at + 1, (line) => FENCE_END.exec(line)?.[1].startsWith(fence));
  const [language] = lines[at].slice(opening.length).trim().split(/\s/, 1);
  const indent = opening.length - fence.length;
  const text = lines.slice(at + 1, end).map((line) => dedent(line, indent));
  return [{ type: "code", language, text: text.join("\n") }, end + 1];
}

/** @type {(lines: string[], at: number) => Parsed} */
function headingOrRule(lines, at) {
  if (isRule(lines[at])) return [{ type: "rule" }, at + 1];
  const [opening, marks] = HEADING.exec(lines[at]) ?? [];
  if (!opening) return undefined;
  const text = lines[at]
    .slice(opening.length)
    .trim()
    .replace(/(^|\s)#+$/, "");
  return [{ type: "heading", level: marks.length, text: text.trimEnd() }, at + 1];
}

/** @type {(lines: string[], at: number, depth: number) => Parsed} */
function quote(lines, at, depth) {
  if (!QUOTE.test(lines[at])) return undefined;
  const inner = [];
  for (; at < lines.length && (QUOTE.test(lines[at]) || runsOn(inner, lines[at])); at++) {
    inner.push(lines[at].replace(QUOTE, ""));
  }
  return [{ type: "quote", blocks: parseLines(inner, depth + 1) }, at];
}

/** @type {(lines: string[], at: number, depth: number) => Parsed} */
function list(lines, at, depth) {
  const first = ITEM.exec(lines[at]);
  if (!first) return undefined;
  const items = [];
  while (at < lines.length && !isRule(lines[at])) {
    const marker = ITEM.exec(lines[at]);
    if (!marker || !marker[2] !== !first[2]) break;
    const inner = [lines[at].slice(marker[0].length)];
    for (at++; at < lines.length; at++) {
      const line = lines[at];
      // CommonMark wants more after a number, but models often indent by two whatever the marker.
      const isInside = isBlank(line) || indentOf(line) >= marker[1].length + 2;
      if (!isInside && !runsOn(inner, line)) break;
      inner.push(dedent(line, marker[0].length));
    }
    items.push(parseLines(inner, depth + 1));
  }
  return [{ type: "list", start: first[2] ? Number(first[2]) : undefined, items }, at];
}

/** @type {(lines: string[], at: number) => Parsed} */
function table(lines, at) {
  const alignments = alignmentsOf(lines, at);
  if (!alignments) return undefined;
  const end = findLine(lines, at + 2, (line) => isBlank(line) || startsBlock(line));
  const rows = lines.slice(at + 2, end).map(cellsOf);
  return [{ type: "table", alignments, head: cellsOf(lines[at]), rows }, end];
}

/** @type {(lines: string[], at: number) => string[] | undefined} */
function alignmentsOf(lines, at) {
  if (!lines[at].includes("|") || !lines[at + 1]?.includes("|")) return undefined;
  const rules = cellsOf(lines[at + 1]);
  const fits = rules.length <= MAX_COLUMNS && rules.length === cellsOf(lines[at]).length;
  if (!fits || !rules.every((rule) => /^:?-+:?$/.test(rule))) return undefined;
  return rules.map((it) => (!it.endsWith(":") ? "left" : it.startsWith(":") ? "center" : "right"));
}

/** @param {string} line */
function cellsOf(line) {
  const cells = line
    .trim()
    .replace(/^\|/, "")
    .split(/(?<!\\)\|/);
  if (cells.length > 1 && cells.at(-1) === "") cells.pop();
  return cells.map((cell) => cell.trim().replaceAll("\\|", "|"));
}

/** @type {(lines: string[], at: number) => [Block, number]} */
function paragraph(lines, at) {
  const ends = (/** @type {string} */ line, /** @type {number} */ index) =>
    isBlank(line) || UNDERLINE.test(line) || startsBlock(line) || alignmentsOf(lines, index);
  let end = at;
  do end = endOfFormula(lines, end) + 1;
  while (end < lines.length && !ends(lines[end], end));
  const text = lines
    .slice(at, end)
    .map((line) => line.trim())
    .join("\n");
  const underline = UNDERLINE.exec(lines[end] ?? "");
  if (!underline) return [{ type: "paragraph", text }, end];
  return [{ type: "heading", level: underline[1][0] === "=" ? 1 : 2, text }, end + 1];
}

/**
 * The last line of the formula that opens at `at`, or else `at`. A sign in it starts no list.
 * @type {(lines: string[], at: number) => number}
 */
function endOfFormula(lines, at) {
  const mark = FORMULA_ENDS.get(lines[at].trim());
  if (!mark) return at;
  const rest = lines.slice(at + 1, at + 1 + MAX_FORMULA_LINES);
  const end = rest.findIndex((line) => isBlank(line) || FENCE.test(line) || line.includes(mark));
  return rest[end]?.trimEnd().endsWith(mark) ? at + 1 + end : at;
}

/**
 * Whether `line` continues the last of `inner`, though it lacks their indent or marker.
 * @type {(inner: string[], line: string) => boolean}
 */
function runsOn(inner, line) {
  const last = inner.at(-1) ?? "";
  return !isBlank(last) && !FENCE.test(last) && !isBlank(line) && !startsBlock(line);
}

/** @param {string} line */
function startsBlock(line) {
  return [FENCE, HEADING, QUOTE, ITEM].some((start) => start.test(line)) || isRule(line);
}

/** @param {string} line */
function isRule(line) {
  return indentOf(line) < 4 && /^(-{3,}|\*{3,}|_{3,})$/.test(line.replace(/[ \t]/g, ""));
}

/** @param {string} line */
function isBlank(line) {
  return line.trim() === "";
}

/** @type {(lines: string[], from: number, test: (line: string, at: number) => unknown) => number} */
function findLine(lines, from, test) {
  while (from < lines.length && !test(lines[from], from)) from++;
  return from;
}

/** @param {string} line */
function indentOf(line) {
  return skipIndent(line, Infinity).column;
}

/** @type {(line: string, columns: number) => string} */
function dedent(line, columns) {
  return line.slice(skipIndent(line, columns).length);
}

/** @type {(line: string, limit: number) => {length: number, column: number}} */
function skipIndent(line, limit) {
  let [length, column] = [0, 0];
  for (; column < limit && (line[length] === " " || line[length] === "\t"); length++) {
    column += line[length] === "\t" ? 4 - (column % 4) : 1;
  }
  return { length, column };
}
