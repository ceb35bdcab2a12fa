// Keyboard shortcuts, draft persistence and scrolling. Every form also works without this script.
"use strict";

const isTyping = (target) => target.matches("textarea, select, input:not([type=checkbox])");

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Escape") target.blur();
  if (key === "Enter" && (event.ctrlKey || event.metaKey)) target.form?.requestSubmit();
  else if (key === "Enter" && target.dataset.enter) {
    event.preventDefault();
    document.getElementById(target.dataset.enter).click();
  }
  // Ignore key repeats, which would also decide the next review item.
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat || isTyping(target)) return;
  const control = [...document.querySelectorAll("[data-key]")].find((element) => element.dataset.key === key);
  if (!control) return;
  event.preventDefault();
  if (isTyping(control)) control.focus();
  else control.click();
});

// The second click of a double click may land on the next review item.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")?.form) event.preventDefault();
});

// Persist field values across reloads until the form is submitted.
const drafts = new Map();
for (const field of document.querySelectorAll("textarea, input:not([type]), input[type=checkbox]")) {
  const { about, shown, file } = field.form.elements;
  const isCheckbox = field.type === "checkbox";
  const name = JSON.stringify([about?.value, shown?.value, file?.value, field.name, isCheckbox && field.value]);
  const property = isCheckbox ? "checked" : "value";
  const draft = sessionStorage.getItem(name);
  if (draft !== null) field[property] = JSON.parse(draft);
  field.addEventListener("input", () => sessionStorage.setItem(name, JSON.stringify(field[property])));
  drafts.set(field, name);
}

// Check that the server responds before submitting, since a failed submission would lose the form's text.
let isServerAlive = false;
document.addEventListener("submit", async (event) => {
  const { target: form, submitter } = event;
  if (isServerAlive) {
    // The editor's draft is retained, since a preview does not store it.
    for (const field of form.elements) if (!field.matches("textarea")) sessionStorage.removeItem(drafts.get(field));
    return;
  }
  event.preventDefault();
  const response = await fetch(document.querySelector("[data-alive]").dataset.alive).catch(() => null);
  document.getElementById("stopped").hidden = isServerAlive = Boolean(response?.ok);
  if (isServerAlive) form.requestSubmit(submitter);
  else document.getElementById("stopped").scrollIntoView();
  isServerAlive = false;
});

// Scroll the code to the faulty line, or else to the function definition.
const pane = document.getElementById("code");
if (pane) {
  const definesFunction = (line) => pane.dataset.function && line.textContent.includes(`def ${pane.dataset.function}(`);
  const line = pane.querySelector(".faulty") ?? [...pane.querySelectorAll("code")].find(definesFunction);
  if (line) pane.scrollTop = line.getBoundingClientRect().top - pane.getBoundingClientRect().top - pane.clientHeight / 4;
}

const editor = document.querySelector("textarea");
if (editor) {
  const caretStorageKey = `place ${editor.form.elements.roll.value} ${editor.form.elements.file.value}`;
  const getLineNumber = (offset) => editor.value.slice(0, offset).split("\n").length;
  const faultyLineOffset = editor.value.split("\n").slice(0, Number(editor.dataset.line)).join("\n").length;
  const definitionOffset = Math.max(editor.value.indexOf(`def ${editor.dataset.function}(`), 0);
  const caret = Number(sessionStorage.getItem(caretStorageKey) ?? (faultyLineOffset || definitionOffset));
  editor.setSelectionRange(caret, caret);
  editor.scrollTop = (getLineNumber(caret) - 8) * parseFloat(getComputedStyle(editor).lineHeight);
  const showLineNumber = () => (document.getElementById("line").value = `Line ${getLineNumber(editor.selectionStart)}.`);
  for (const eventType of ["keyup", "click"]) editor.addEventListener(eventType, showLineNumber);
  editor.form.addEventListener("submit", () => sessionStorage.setItem(caretStorageKey, editor.selectionStart));
  showLineNumber();
}

// While the points field is empty, its placeholder shows the maximum less the comments' deductions.
const points = document.querySelector("[data-most]");
if (points) {
  const updatePlaceholder = () => {
    const costs = [...points.form.querySelectorAll("[data-cost]:checked")].map((checkbox) => checkbox.dataset.cost);
    const totalDeduction = [...costs, points.form.elements.cost.value.replace(",", ".")].reduce((sum, deduction) => sum + (Math.abs(deduction) || 0), 0);
    points.placeholder = Number(Math.max(points.dataset.most - totalDeduction, 0).toFixed(2));
  };
  points.form.addEventListener("input", ({ target }) => {
    const enteredPoints = points.value.replace(",", ".");
    const cost = Number(target.dataset.cost);
    if (enteredPoints && cost && !isNaN(enteredPoints)) {
      const adjustedPoints = Number(enteredPoints) + (target.checked ? -cost : cost);
      points.value = Number(Math.min(Math.max(adjustedPoints, 0), points.dataset.most).toFixed(2));
    }
    updatePlaceholder();
  });
  updatePlaceholder();
}
