// Colors, chips and table columns for change points, which the pages call steps.
"use strict";

const STATE_COLORS = { open: "bad", accepted: "warn", fixed: "good", improvement: "good" };

function renderState(changePoint) {
  const { alert } = changePoint;
  const chip = createStateChip(changePoint);
  return [alert ? createLink({ alert: alert.id }, chip) : chip, createChangedChip(changePoint)];
}

// A change point or alert is neither good nor bad if its direction is unknown, or if a change of
// sampling method may have caused it.
function isNeutral({ state, verdict }) {
  return verdict === "changed" || state === "unverified";
}

function getVerdictColor(item) {
  return isNeutral(item) ? "" : item.verdict === "improved" ? "good" : "bad";
}

function createStateChip(item) {
  return createChip(item.state, isNeutral(item) ? "" : STATE_COLORS[item.state]);
}

function createChangedChip(item) {
  return item.verdict === "changed" && createChip("changed");
}

// Returns the color of a benchmark's count of open alerts.
function getAlertCountColor({ name, alerts }) {
  return alerts.some((alert) => alert.regressed.includes(name)) ? "bad" : "";
}

// Returns the measured values of `runs`, each with its commit as a tooltip.
function renderLatestValues(runs, unit) {
  const values = runs.map(({ value }) => value);
  const spans = formatQuantities(values, unit).map((text, i) =>
    createElement("span", { title: shortenHash(runs[i].commit) }, text),
  );
  return joinNodes(spans, ", ");
}

// `change` is that of `runs` against the level before the step.
function renderLatestChange(runs, change) {
  return [createSpan("strong", formatChange(change)), " at ", createHashLink(runs.at(-1).commit)];
}

// Returns "1 of 7 machines moved, 5 did not, 1 inconclusive", without the counts that are 0.
function formatMovementCounts({ moved, unchanged, inconclusive }, noun, plural) {
  const total = formatCount(moved + unchanged + inconclusive, noun, plural);
  const parts = [
    `${moved.toLocaleString("en")} of ${total} moved`,
    unchanged && `${unchanged.toLocaleString("en")} did not`,
    inconclusive && `${inconclusive.toLocaleString("en")} inconclusive`,
  ];
  return parts.filter(Boolean).join(", ");
}

function formatStepCause({ cause, isDrift }) {
  if (cause === "machine") return isDrift ? "machine-specific drift" : "machine-specific";
  return isDrift ? "slow drift" : cause;
}

// Each row is a change point.
function getChangePointColumns() {
  const renderChange = (row) =>
    createSpan(`strong ${getVerdictColor(row)}`, formatChange(row.change));
  const renderLevels = (row) => formatTransition(row.before, row.after, row.case.benchmark.unit);
  const renderCommits = ({ previous, commit }) => [
    createRangeLink(site.commits[previous].hash, site.commits[commit].hash),
    createDiv("muted small", formatDate(site.commits[commit].date)),
  ];
  const renderMachine = (row) => site.sequences.length > 1 && row.sequence.name;
  const renderCause = (row) => [
    formatStepCause(row),
    site.sequences.length > 1 &&
      createDiv("muted small", formatMovementCounts(row.machineCounts, "machine")),
    row.notes.length > 0 && createDiv("muted small", row.notes.join("; ")),
  ];
  const getLatestChange = (row) => getRelativeChange(row.before, row.latestValue);
  const renderLatest = (row) => [
    renderLatestValues(row.latest, row.case.benchmark.unit),
    createDiv("muted small", renderLatestChange(row.latest, getLatestChange(row))),
  ];
  return {
    change: defineColumn("Change", "number", renderChange, getChangeMagnitude),
    levels: defineColumn("Level", "number wide", renderLevels),
    latest: defineColumn("Latest", "number", renderLatest, getLatestChange),
    commits: defineColumn("Commits", "nowrap", renderCommits, (row) => row.commit),
    machine: defineColumn("Machine", "", renderMachine, (row) => row.sequence.name),
    cause: defineColumn("Cause", "cause", renderCause, (row) => row.cause),
    state: defineColumn("State", "", renderState, (row) => row.state),
  };
}

function getChangeMagnitude({ before, after }) {
  return Math.abs(Math.log(Math.abs(after / before)));
}
