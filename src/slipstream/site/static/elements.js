// DOM helpers. Text from results is only ever inserted as text nodes, never as HTML.
"use strict";

// `children` may be nested arrays. Falsy entries other than 0 are skipped.
function setChildren(node, children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

function createElement(tag, properties = {}, ...children) {
  return setChildren(Object.assign(document.createElement(tag), properties), children);
}

function createSvgElement(tag, attributes = {}, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return setChildren(node, children);
}

function createDiv(className, ...children) {
  return createElement("div", { className }, children);
}

function createSpan(className, ...children) {
  return createElement("span", { className }, children);
}

function createNote(...children) {
  return createParagraph("muted", children);
}

function createParagraph(className, ...children) {
  return createElement("p", { className }, children);
}

function createList(className, items) {
  const children = items.map((item) => item && createElement("li", {}, item));
  return createElement("ul", { className }, children);
}

function createButton(text, onclick) {
  return createElement("button", { className: "more", onclick }, text);
}

function createChip(text, colorName = "") {
  return createSpan(`chip ${colorName}`, text);
}

function createSection(title, ...children) {
  return createElement("section", {}, createElement("h2", {}, title), children);
}

function createHeading(title, ...children) {
  return createDiv("heading", createElement("h1", {}, title), children);
}

// Lets a long name wrap at its dots and underscores instead of in the middle of a word.
function addWordBreaks(name) {
  return name.split(/(?<=[._,])|(?=\()/).map((part) => [part, createElement("wbr")]);
}

function createDefinitionList(pairs) {
  const children = pairs
    .filter(([, value]) => value && value.length !== 0)
    .map(([term, value]) => [createElement("dt", {}, term), createElement("dd", {}, value)]);
  return createElement("dl", {}, children);
}

function joinNodes(items, separator) {
  return items.filter(Boolean).flatMap((item, i) => (i ? [separator, item] : [item]));
}
