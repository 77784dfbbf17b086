"use strict";
// The server words every reply. This script sends the form without leaving it, so a refusal loses nothing.
const form = document.forms[0];
const fields = form.elements;
const button = form.querySelector("button");
const outcome = document.getElementById("outcome");
const preview = document.getElementById("preview");
const UNCHANGED_BY = ["timezone", "date_order", "dryrun", "ignore_submitted_timestamps"];
const POLL_MILLISECONDS = 400;

// The fields that a preview has filled in. They follow the file until someone types in them.
const suggested = new Set();
let lastPreview = new AbortController();
let previewed = Promise.resolve();
let uploads = 0;

async function ask(url, options) {
  const reply = await fetch(url, { headers: { Accept: "text/html" }, ...options });
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  return { reply, part: page.querySelector("#outcome, #preview") };
}

function paragraph(text, className) {
  return Object.assign(document.createElement("p"), { textContent: text, className });
}

function markFieldIn(message) {
  for (const field of fields) field.removeAttribute("aria-invalid");
  const field = fields[message.querySelector("a[href^='#']")?.hash.slice(1)];
  field?.setAttribute("aria-invalid", "true");
  field?.closest("details")?.setAttribute("open", "");
}

function offerSheets(sheets) {
  const chosen = fields.sheet.value;
  const select = Object.assign(document.createElement("select"), { id: "sheet", name: "sheet" });
  select.setAttribute("aria-describedby", "sheet-hint");
  select.append(new Option("Choose a sheet", ""), ...sheets.map((name) => new Option(name, name, false, name === chosen)));
  const hadFocus = document.activeElement === fields.sheet;
  fields.sheet.replaceWith(select);
  select.parentElement.hidden = sheets.length < 2;
  if (hadFocus) select.focus();
}

function fillIn(settings) {
  offerSheets(settings.sheets);
  for (const field of form.querySelectorAll("select, input:not([type=file], [type=checkbox], [type=password])")) {
    if (suggested.delete(field.name)) field.value = "";
    field.disabled = field.name in settings.stated;
    const value = settings.stated[field.name] ?? settings.suggested[field.name];
    if (field.disabled || (value !== undefined && !field.value)) {
      field.value = value;
      suggested.add(field.name);
    }
  }
  if (fields.columns_to_process.value) form.querySelector("details").open = true;
}

async function showPreview() {
  lastPreview.abort();
  const { signal } = (lastPreview = new AbortController());
  if (!fields.data_file.files.length) return preview.replaceChildren();
  if (!fields.key.value) return preview.replaceChildren(paragraph("Enter your key to see the first rows.", "quiet"));
  if (!preview.querySelector("table")) preview.replaceChildren(paragraph("Reading the file\u2026", "quiet"));
  const body = new FormData(form);
  for (const name of suggested) body.delete(name);
  // Names that were typed are those of the columns that the form shows as read.
  if (body.get("columns_to_metrics")) body.set("columns_to_process", fields.columns_to_process.value);
  try {
    const { part } = await ask("upload_data?preview", { method: "POST", body, signal });
    if (part.dataset.settings) {
      const settings = JSON.parse(part.dataset.settings);
      if (body.get("columns_to_metrics")) suggested.delete("columns_to_process");
      fillIn(settings);
      preview.replaceChildren(...part.childNodes);
    } else {
      preview.replaceChildren(Object.assign(part.querySelector("p"), { className: "notice doubt" }));
    }
  } catch {
    if (!signal.aborted) preview.replaceChildren(paragraph("The first rows could not be fetched.", "notice doubt"));
  }
}

function show(...nodes) {
  outcome.replaceChildren(...nodes);
  markFieldIn(outcome);
}

async function follow(url, upload) {
  while (upload === uploads && !outcome.querySelector(".complete, .failed")) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
    const { part } = await ask(url).catch(() => ({}));
    if (upload !== uploads) return;
    if (!part) show(paragraph("The file is stored, but the server is not answering. Still trying\u2026", "notice doubt"));
    else if (part.textContent !== outcome.textContent) show(...part.childNodes);
  }
}

async function send() {
  const upload = ++uploads;
  await previewed;
  const body = new FormData(form);
  try {
    const { reply, part } = await ask(form.action, { method: "POST", body });
    show(...part.childNodes);
    if (reply.redirected && !body.has("dryrun")) {
      // With the file gone from the form, a second click cannot send it again.
      fields.data_file.value = "";
      offerSheets([]);
      showPreview();
    }
    if (reply.redirected) follow(reply.url, upload);
  } catch {
    const advice = "If you have changed the file, choose it again. Otherwise check your connection, and press Upload again.";
    show(paragraph(`The upload was not confirmed. ${advice}`, "notice failed"));
  }
  outcome.scrollIntoView({ block: "center" });
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (button.disabled) return;
  Object.assign(button, { disabled: true, textContent: "Uploading\u2026" });
  await send();
  Object.assign(button, { disabled: false, textContent: "Upload" });
});
form.addEventListener("input", ({ target }) => {
  suggested.delete(target.name);
  target.removeAttribute("aria-invalid");
});
form.addEventListener("change", ({ target }) => {
  if (target === fields.data_file) {
    uploads++;
    show();
    offerSheets([]);
    preview.replaceChildren();
  }
  if (!UNCHANGED_BY.includes(target.name)) previewed = showPreview();
});

const zones = [Intl.DateTimeFormat().resolvedOptions().timeZone, "UTC", ...Intl.supportedValuesOf("timeZone")];
document.getElementById("zones").append(...[...new Set(zones)].map((zone) => new Option(zone)));
offerSheets([]);
