// The table of machines, with the date range that each one measured. A row is a run sequence.
"use strict";

function renderMachinesView() {
  const main = getMainSequence();
  const getName = (row) => row.name;
  const getRunCount = (row) => row.runs.length;
  const getFirstDate = (row) => site.commits[row.runs[0]].date;
  const getLastDate = (row) => site.commits[row.runs.at(-1)].date;
  const renderHardware = (row) => [
    row.hardware.join(", "),
    createDiv("muted small", addWordBreaks(row.environment)),
  ];
  function renderCompareLink({ name }) {
    const href = buildUrl({ view: "compare", machine: main.name, other: name });
    const ariaLabel = `Compare ${name} against ${main.name}`;
    return createElement("a", { href, ariaLabel }, "compare");
  }
  const columns = [
    defineColumn("Machine", "strong", getName, getName),
    defineColumn("Hardware", "", renderHardware),
    defineColumn("Runs", "number wide", getRunCount, getRunCount),
    defineColumn("First", "number wide", (row) => formatDate(getFirstDate(row)), getFirstDate),
    defineColumn("Last", "number", (row) => formatDate(getLastDate(row)), getLastDate),
    defineColumn("", "", (row) => row !== main && renderCompareLink(row)),
  ];
  const rows = site.sequences.toSorted((a, b) => getLastDate(b) - getLastDate(a));
  const note = createNote(
    "A machine has one row for each environment and branch that it measures concurrently.",
  );
  const table = createTable(columns, rows, { sortName: "sort" });
  return ["Machines", createHeading("Machines", note), table, createPoolNotes(rows)];
}

// Says which of `sequences` had the offsets between their machine types removed.
function createPoolNotes(sequences) {
  return getUnique(sequences.map(({ pool }) => pool).filter(Boolean)).map((text) => createNote(text));
}

// Returns the sequence that supplies the most values on the front page.
function getMainSequence() {
  const current = site.benchmarks.filter((benchmark) => !benchmark.retired);
  return findMax(site.sequences, (sequence) =>
    sumBy(current, (entry) => entry.sequence === sequence),
  );
}
