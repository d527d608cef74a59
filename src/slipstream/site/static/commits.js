// Lookups, labels and links for commits and run sequences (the runs of one machine on one branch).
"use strict";

function shortenHash(hash) {
  return hash.slice(0, 8);
}

function createHashLink(hash) {
  if (!/^https?:\/\//.test(site.commitUrl)) return createSpan("hash", shortenHash(hash));
  const href = site.commitUrl + encodeURIComponent(hash);
  return createElement("a", { className: "hash", href }, shortenHash(hash));
}

function renderCommit({ hash, subject, note }) {
  return [createHashLink(hash), subject && ` ${subject}`, note && [" ", createChip(note)]];
}

// GitHub and GitLab both serve /compare/A...B next to /commit/HASH.
function createRangeLink(previous, commit) {
  const text = `${shortenHash(previous)}..${shortenHash(commit)}`;
  const [, root] = site.commitUrl.match(/^(https?:\/\/.*\/)commits?\/$/) ?? [];
  const href = `${root}compare/${encodeURIComponent(previous)}...${encodeURIComponent(commit)}`;
  return root ? createElement("a", { className: "hash", href }, text) : createSpan("hash", text);
}

function findCommit(prefix, commitIndices) {
  if (!prefix) return undefined;
  return site.commits[commitIndices.find((index) => site.commits[index].hash.startsWith(prefix))];
}

// A URL may also identify a sequence by its machine, with or without the environment.
function findSequence(name, sequences = site.sequences) {
  const hasAlias = ({ machine, environment }) =>
    [machine, `${machine}, ${environment}`].includes(name);
  return sequences.find((sequence) => sequence.name === name) ?? sequences.find(hasAlias);
}

function getSequenceOptions(sequences) {
  return sequences.map((sequence) => [sequence.name, sequence.name]);
}

function createCompareLink(sequence, previous, commit, text) {
  const [base, head] = [previous, commit].map((index) => site.commits[index].shortHash);
  return createLink({ view: "compare", machine: sequence.name, base, head }, text);
}

function getCaseUrlState({ benchmark, values }, sequence) {
  return { benchmark: benchmark.name, ...getSeriesUrlState({ values, sequence }) };
}
