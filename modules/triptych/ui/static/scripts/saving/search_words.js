// The words of a search. They may come in any order, in any case, and within longer ones.

/** The longest first. @param {string} query */
export function wordsIn(query) {
  return [...new Set(query.split(/\s+/))].filter(Boolean).sort((a, b) => b.length - a.length);
}

/** One for each word. @param {string} query */
export function patternsOf(query) {
  return wordsIn(query).map((word) => new RegExp(word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"), "iu"));
}

/** Of any run of its words, if it has some. @param {string} query */
export function patternOfRuns(query) {
  const sources = patternsOf(query).map(({ source }) => source);
  const any = `(?:${sources.join("|")})`;
  return sources.length ? new RegExp(`(${any}(?:\\s+${any})*)`, "iu") : undefined;
}
