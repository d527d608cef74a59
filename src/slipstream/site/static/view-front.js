// The front page: the open alerts, followed by every benchmark.
"use strict";

const MAX_FRONT_PAGE_CARDS = 6;

function renderFrontView() {
  const totals = [
    formatCount(site.benchmarks.length, "benchmark"),
    formatCount(getUnique(site.commits.map(({ hash }) => hash)).length, "commit"),
    formatCount(getUnique(site.sequences.map(({ machine }) => machine)).length, "machine"),
  ];
  const latest = site.commits.findLast((commit) => !commit.isOffBranch && !commit.branch);
  const latestLabel = latest && [
    " · up to ",
    createHashLink(latest.hash),
    ` of ${formatDate(latest.date)}`,
  ];
  const links = Object.keys(STATE_DESCRIPTIONS).map((state) => {
    const count = getAlertsInState(state).length;
    if (state !== "open")
      return count > 0 && createLink({ view: "alerts", state }, `${count} ${state}`);
    return (
      count > MAX_FRONT_PAGE_CARDS && createLink({ view: "alerts" }, `All ${count} open alerts`)
    );
  });
  const cards = site.openAlerts.slice(0, MAX_FRONT_PAGE_CARDS).map(createAlertCard);
  const title = cards.length ? formatCount(site.openAlerts.length, "open alert") : "No open alerts";
  return [
    "Benchmarks",
    createHeading(title, createNote(totals.join(", "), latestLabel)),
    cards.length > 0 && createDiv("cards", cards),
    createParagraph("links", joinNodes(links, " · ")),
    createPoolNotes(site.sequences),
    createSection("Benchmarks", renderBenchmarkList()),
    site.unbuilt.length > 0 &&
      createSection("Commits that do not build", createBuildFailureTable()),
  ];
}

// Returns the relative change between the medians of the first and the last few values.
function getRecentChange(logValues) {
  const finite = logValues.filter(Number.isFinite);
  const size = Math.min(5, finite.length >> 1);
  return size
    ? Math.exp(getMedian(finite.slice(-size)) - getMedian(finite.slice(0, size))) - 1
    : NaN;
}

function renderBenchmarkList() {
  const rows = site.benchmarks
    .toSorted((a, b) => a.retired - b.retired)
    .map((benchmark) => ({ ...benchmark, change: getRecentChange(benchmark.trend) }));
  const getName = (row) => row.name;
  const getCaseCount = (row) => row.cases;
  const renderName = ({ name }) => createLink({ benchmark: name }, addWordBreaks(name));
  const renderLatest = ({ range, unit }) =>
    getUnique((range ?? []).map((value) => formatQuantity(value, unit))).join(" – ");
  const renderChange = ({ change }) =>
    !Number.isNaN(change) &&
    createSpan(Math.abs(change) < 0.05 ? "muted" : "strong", formatChange(change));
  function renderAlerts(row) {
    const alertChip = createChip(`${row.alerts.length} open`, getAlertCountColor(row));
    return [
      row.retired && createChip("retired"),
      row.failed > 0 && createChip(`${row.failed} failing`, "warn"),
      row.alerts.length > 0 && createLink({ view: "alerts", search: row.name }, alertChip),
    ];
  }
  const columns = [
    defineColumn("Benchmark", "name", renderName, getName),
    defineColumn("Cases", "number wide", getCaseCount, getCaseCount),
    defineColumn("Latest", "number wide", renderLatest, (row) => row.range?.[1]),
    defineColumn("Recent runs", "wide", (row) => createSparkline(row.trend)),
    defineColumn("Change", "number", renderChange, (row) => row.change),
    defineColumn("Alerts", "number", renderAlerts, (row) => row.alerts.length),
  ];
  const options = { sortName: "sort", maxRows: 1000 };
  const [search, list] = createSearchBox("Search benchmarks", rows, getName, (matches) =>
    matches.length ? createTable(columns, matches, options) : createNote("No benchmark matches."),
  );
  return [createDiv("controls", search), list];
}

function createBuildFailureTable() {
  const columns = [
    defineColumn("Commit", "", ([commitIndex]) => renderCommit(site.commits[commitIndex])),
    defineColumn("Machine", "", ([, sequenceIndex]) => site.sequences[sequenceIndex].name),
    defineColumn("Reason", "", ([, , reason]) => reason),
  ];
  return createTable(columns, site.unbuilt.toReversed(), { maxRows: 10 });
}
