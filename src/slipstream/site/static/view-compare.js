// Two stored runs side by side: two commits, two machines, or both. A side is {sequence, commit}.
"use strict";

// A change point counts as reverted once the net change is no more than this fraction of it.
const MIN_REMAINING_FRACTION = 0.1;

async function renderCompareView(state) {
  const [base, head] = selectSides(state);
  const [details, baseValues, headValues] = await Promise.all([
    loadDetails(),
    loadRun(base),
    loadRun(head),
  ]);
  const [low, high] = getExtent([base.commit.index, head.commit.index]);
  const isForward = base.commit.index < head.commit.index;
  const isSameSequence = base.sequence === head.sequence;
  const isInRange = ({ sequence, previous, commit }) =>
    isSameSequence && sequence === base.sequence && previous >= low && commit <= high;
  const changePointsByCase = Map.groupBy(details.changePoints.filter(isInRange), (row) => row.case);
  const rows = getUnique([...baseValues.keys(), ...headValues.keys()]).map((caseIndex) => {
    const [before, after] = [baseValues.get(caseIndex), headValues.get(caseIndex)];
    const row = { case: details.cases[caseIndex], before, after };
    const change = getRelativeChange(before ?? NaN, after ?? NaN);
    // A single run is noisy, so a difference is colored only if a change point confirms it.
    const candidates = changePointsByCase.get(row.case) ?? [];
    const changePoint = findPersistentChangePoint(candidates, isForward ? change : -change);
    const isBetter = (changePoint?.verdict === "improved") === isForward;
    const colorName = !changePoint || isNeutral(changePoint) ? "" : isBetter ? "good" : "bad";
    const isNewFailure = Number.isNaN(after) && Number.isFinite(before);
    const priority = isNewFailure ? 3 : changePoint ? 2 : Number(!Number.isNaN(change));
    return { ...row, change, changePoint, colorName, priority, size: getChangeMagnitude(row) || 0 };
  });
  rows.sort((a, b) => b.priority - a.priority || b.size - a.size || 0);

  const renderMatches = (matches) => [
    createNote(summarizeComparison(matches, isSameSequence)),
    matches.length > 0 && createComparisonTable(matches, base, head),
  ];
  const [search, list] = createSearchBox(
    "Search cases",
    rows,
    (row) => row.case.name,
    renderMatches,
  );
  const command = createElement("code", {}, "slipstream compare");
  const note = createNote(
    "Stored values of two runs. For a verdict, measure both with ",
    command,
    ".",
  );
  const warnings = Object.entries({ base, head }).map(([key, { sequence, commit }]) => {
    const text = `${sequence.name} has no run of ${state.get(key)}, so another commit is shown.`;
    return (
      state.has(key) && !findCommit(state.get(key), [commit.index]) && createParagraph("warn", text)
    );
  });
  const panels = createDiv("pairs", createSidePanels(base, head));
  const heading = createHeading("Side by side", note);
  return ["Compare", heading, warnings, panels, createDiv("controls", search), list];
}

// Returns the largest change point in the direction of `change`, unless others reverted it.
function findPersistentChangePoint(changePoints, change) {
  const getDelta = ({ before, after }) => (after - before) * Math.sign(change);
  const largest = findMax(changePoints, getDelta);
  const netDelta = sumBy(changePoints, getDelta);
  return largest && netDelta > MIN_REMAINING_FRACTION * Math.abs(getDelta(largest))
    ? largest
    : undefined;
}

// Two machines default to the last commit that both measured, and one machine to its last two.
function selectSides(state) {
  const hasCommits = ({ runs }) =>
    ["base", "head"].every((key) => !state.has(key) || findCommit(state.get(key), runs));
  const main = getMainSequence();
  const first =
    findSequence(state.get("machine")) ?? [main, ...site.sequences].find(hasCommits) ?? main;
  const second = findSequence(state.get("other")) ?? first;
  const [firstCommits, secondCommits] = [first, second].map(getSequenceCommits);
  const hashes = new Set(firstCommits.map(({ hash }) => hash));
  const onBranch = secondCommits.filter((commit) => !commit.isOffBranch);
  const shared = onBranch.findLast(({ hash }) => hashes.has(hash));
  const head = findCommit(state.get("head"), second.runs) ?? shared ?? secondCommits.at(-1);
  const defaultBase =
    first === second
      ? (onBranch.findLast(({ index }) => index < head.index) ?? head)
      : (findCommit(head.hash, first.runs) ?? firstCommits.at(-1));
  return [
    { sequence: first, commit: findCommit(state.get("base"), first.runs) ?? defaultBase },
    { sequence: second, commit: head },
  ];
}

function getSequenceCommits(sequence) {
  return getUnique(sequence.runs).map((index) => site.commits[index]);
}

// Returns a map from case index to value, NaN for a failure. A commit may have several runs.
async function loadRun({ sequence: { runs, snapshots }, commit }) {
  const values = new Map();
  for (let run = runs.indexOf(commit.index); runs[run] === commit.index; run++) {
    const snapshot = await loadData(snapshots[Math.floor(run / site.runsInASnapshot)]);
    const [start, end] = snapshot.starts.slice(run % site.runsInASnapshot);
    for (let i = start; i < end; i++)
      values.set(snapshot.case[i], Number.isFinite(snapshot.value[i]) ? snapshot.value[i] : NaN);
  }
  return values;
}

function createSidePanels(base, head) {
  const state = {
    machine: base.sequence.name,
    other: head.sequence !== base.sequence && head.sequence.name,
    base: base.commit.shortHash,
    head: head.commit.shortHash,
  };
  const tagsByCommit = Map.groupBy(site.tags, ([, index]) => index);
  const machines = getSequenceOptions(site.sequences);
  function createCommitOption({ index, shortHash, date, subject }) {
    const tags = (tagsByCommit.get(index) ?? []).map(([name]) => name);
    const parts = [shortHash, formatDate(date), ...tags, truncateText(subject, 60)];
    return [shortHash, parts.join("  ")];
  }
  function createPanel(title, { sequence, commit }, machineKey, commitKey) {
    const commits = getSequenceCommits(sequence).reverse().map(createCommitOption);
    const setMachine = (name) =>
      navigateTo({ ...state, [machineKey]: name, base: null, head: null });
    const setCommit = (hash) => navigateTo({ ...state, [commitKey]: hash });
    return createDiv("panel side", [
      createElement("h3", {}, title),
      createDiv("controls", [
        createSelect(machineKey, "machine", machines, sequence.name, setMachine),
        createSelect(commitKey, "commit", commits, commit.shortHash, setCommit),
      ]),
      createParagraph("clip", renderCommit(commit)),
      createNote(sequence.hardware.join(", ")),
    ]);
  }
  return [createPanel("Base", base, "machine", "base"), createPanel("Head", head, "other", "head")];
}

function summarizeComparison(rows, isSameSequence) {
  const timed = rows.filter(
    (row) => row.case.benchmark.unit === "seconds" && row.before > 0 && row.after > 0,
  );
  const mean = Math.exp(sumBy(timed, (row) => Math.log(row.after / row.before)) / timed.length);
  const confirmed = rows.filter((row) => row.changePoint);
  const countRows = (colorName) => confirmed.filter((row) => row.colorName === colorName).length;
  const [bad, good, neutral] = ["bad", "good", ""].map(countRows);
  return [
    `${formatCount(rows.length, "case")}.`,
    timed.length > 0 && ` Times change by ${formatChange(mean - 1)} in the geometric mean.`,
    bad + good > 0 &&
      ` Steps in the history confirm ${formatCount(bad, "regression")} and ${formatCount(good, "improvement")}.`,
    neutral > 0 &&
      ` ${formatCount(neutral, "case")} changed at a step that is not judged better or worse.`,
    isSameSequence &&
      confirmed.length === 0 &&
      " The history has no step between these commits, so the differences may be noise.",
  ];
}

function createComparisonTable(rows, base, head) {
  function defineValueColumn(label, key) {
    const renderValue = (row) =>
      Number.isNaN(row[key])
        ? createChip("failed", "bad")
        : formatQuantity(row[key], row.case.benchmark.unit) || createSpan("muted", "–");
    return defineColumn(label, "number", renderValue, (row) => row[key]);
  }
  const overlay = base.sequence !== head.sequence && { machine: ALL_MACHINES };
  const getLinkState = (row) => ({ ...getCaseUrlState(row.case, head.sequence), ...overlay });
  const renderCase = (row) => createLink(getLinkState(row), addWordBreaks(row.case.name));
  const renderChange = ({ change, colorName }) =>
    createSpan(colorName && `strong ${colorName}`, formatChange(change));
  const renderBar = (row) =>
    !Number.isNaN(row.change) && createChangeBar(row.change, row.colorName);
  const columns = [
    defineColumn("Case", "name", renderCase, (row) => row.case.name),
    defineColumn("Change", "number", renderChange, (row) => row.change),
    defineColumn("", "wide", renderBar),
    defineValueColumn("Base", "before"),
    defineValueColumn("Head", "after"),
    defineColumn("Step", "wide", (row) => row.changePoint && renderState(row.changePoint)),
  ];
  return createTable(columns, rows, { sortName: "sort" });
}
