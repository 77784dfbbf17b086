// Filters and pages the listings. Data reaches the page only as text nodes.
"use strict";

const PAGE_SIZE = 25;
const LONGEST_UNFOLDED = 300;
const FOLDED_LENGTH = 120;

const spelled = (number) => number.toLocaleString("en");
// A name from macOS has its accents decomposed, and one that is typed does not.
const comparable = (text) => text.normalize().toLowerCase();

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function content(text) {
  const whole = element("span", "text", text);
  if (text.length <= LONGEST_UNFOLDED) return whole;
  const start = [...text.slice(0, LONGEST_UNFOLDED)].slice(0, FOLDED_LENGTH).join("");
  return element("details", "long", element("summary", "", `${start}…`), whole);
}

class Listing {
  constructor(root) {
    this.root = root;
    this.load(root);
    this.columns = [...root.querySelectorAll("th")].map((head) => head.textContent);
    this.search = root.querySelector("input");
    this.choices = [...root.querySelectorAll("select")];
    root.addEventListener("input", () => this.filter());
    // Done before the first key, which would otherwise wait for it.
    this.search.onfocus = () => setTimeout(() => this.searchable());
    // Going back to the page restores what was typed, after this script has run.
    window.addEventListener("pageshow", () => this.filter());
    this.button("previous").onclick = () => this.turn(-1);
    this.button("next").onclick = () => this.turn(1);
    this.button("clear").onclick = () => {
      this.choose({});
      this.search.focus();
    };
    this.filter();
  }

  load(from) {
    this.json = from.querySelector("script").textContent;
    ({ texts: this.texts, rows: this.rows } = JSON.parse(this.json));
    this.comparableTexts = null;
  }

  // Takes the rows of a later copy of this listing, and keeps the filters and the page.
  replace(later) {
    if (later.querySelector("script").textContent === this.json) return;
    this.load(later);
    for (const choice of this.choices) {
      const { value } = choice;
      choice.replaceChildren(...later.querySelector(`select[name=${choice.name}]`).options);
      if (![...choice.options].some((option) => option.value === value)) choice.add(new Option(`${value} (0)`, value));
      choice.value = value;
    }
    this.filter(this.first);
  }

  button(name) {
    return this.root.querySelector(`button[name=${name}]`);
  }

  searchable() {
    return (this.comparableTexts ??= this.texts.map(comparable));
  }

  choose(values) {
    this.search.value = "";
    for (const choice of this.choices) choice.value = values[choice.name] ?? "";
    this.filter();
  }

  filter(first = 0) {
    let rows = this.rows;
    for (const { name, value } of this.choices.filter((choice) => choice.value)) {
      const column = this.columns.indexOf(name);
      rows = rows.filter((row) => this.texts[row[column]] === value);
    }
    for (const word of comparable(this.search.value).split(/\s+/).filter(Boolean)) {
      const hits = this.searchable().map((text) => text.includes(word));
      rows = rows.filter((row) => this.columns.some((_, column) => hits[row[column]]));
    }
    this.matches = rows;
    this.first = first < rows.length ? first : 0;
    this.show();
  }

  turn(pages) {
    this.first += pages * PAGE_SIZE;
    this.show();
    // A button that becomes disabled would drop the keyboard's place.
    if (this.button(pages > 0 ? "next" : "previous").disabled) this.button(pages > 0 ? "previous" : "next").focus();
    if (this.root.getBoundingClientRect().top < 0) this.root.scrollIntoView();
  }

  show() {
    const count = this.matches.length;
    const last = Math.min(this.first + PAGE_SIZE, count);
    const isFiltered = this.matches !== this.rows;
    const range = `${spelled(this.first + 1)}–${spelled(last)} of ${spelled(count)}`;
    const among = isFiltered ? `, filtered from ${spelled(this.rows.length)}` : "";
    this.root.querySelector("tbody").replaceChildren(...this.matches.slice(this.first, last).map(this.line, this));
    this.root.querySelector("table").hidden = !count;
    this.root.querySelector("[role=status]").textContent = count ? range + among : "Nothing matches these filters.";
    this.button("clear").hidden = !isFiltered;
    for (const [name, disabled] of [["previous", !this.first], ["next", last === count]]) {
      Object.assign(this.button(name), { disabled, hidden: count <= PAGE_SIZE });
    }
  }

  line(row) {
    const [tone, link] = row.slice(this.columns.length).map((number) => this.texts[number]);
    const cells = this.columns.map((title, column) => {
      const text = this.texts[row[column]];
      const cell = element("td", title.toLowerCase());
      cell.dataset.title = title;
      if (title === "Kind") {
        cell.append(element("span", `badge ${tone}`, text));
        if (tone === "calm") cell.append(" ", element("small", "quiet", "not drift"));
      } else if (title === "File" && link) {
        cell.append(Object.assign(element("a", "text", text), { href: link }));
      } else if (text) cell.append(content(text));
      return cell;
    });
    return element("tr", "", ...cells);
  }
}

const listings = new WeakMap();

function startListings() {
  for (const root of document.querySelectorAll(".listing")) if (!listings.has(root)) listings.set(root, new Listing(root));
}

startListings();
document.addEventListener("click", ({ target }) => {
  const { mapping, kind } = target.closest(".kinds a")?.dataset ?? {};
  if (kind) listings.get(document.querySelector("#findings .listing")).choose({ Mapping: mapping, Kind: kind });
});
