// Keys and selection for the list of incidents and an incident's page. Both work without them.
"use strict";

{
  const STATE_KEYS = { a: "acknowledged", e: "expected", n: "noise" };
  const form = document.querySelector("form[data-triage]");
  const rows = [...document.querySelectorAll(".inbox .incidents > li")];
  const boxes = [...document.querySelectorAll(".inbox .incidents [type=checkbox]")];
  const all = form?.elements.pick_all;
  const currentRow = () => document.activeElement.closest(".incidents > li");
  let lastClicked;

  for (const hint of document.querySelectorAll(".keys")) hint.hidden = false;

  function showCount() {
    const count = all?.checked ? all.dataset.count : boxes.filter((box) => box.checked).length;
    for (const output of document.querySelectorAll("[data-selected]")) {
      output.textContent = `${count} selected`;
    }
  }

  form?.addEventListener("click", ({ target, shiftKey }) => {
    if (target === all) for (const box of boxes) box.checked = all.checked;
    if (boxes.includes(target)) {
      const ends = [target, (shiftKey && lastClicked) || target].map((box) => boxes.indexOf(box));
      const span = boxes.slice(Math.min(...ends), Math.max(...ends) + 1);
      for (const box of span) box.checked = target.checked;
      if (all && !target.checked) all.checked = false;
      lastClicked = target;
    }
    showCount();
  });
  addEventListener("pageshow", showCount);

  function move(step) {
    const index = Math.max(0, Math.min(rows.length - 1, rows.indexOf(currentRow()) + step));
    rows[index].querySelector(".story > a").focus();
    rows[index].scrollIntoView({ block: "nearest" });
  }

  // With nothing selected, a key acts on the row that has the focus.
  function selectCurrentRow() {
    if (!boxes.some((box) => box.checked)) currentRow()?.querySelector("[type=checkbox]")?.click();
  }

  // The rows have changed when the list comes back, so the focus goes to the same place in it.
  function save(field, value) {
    selectCurrentRow();
    if (field) form.elements[field].value = value;
    const first = boxes.findIndex((box) => box.checked);
    if (first >= 0) sessionStorage.setItem("opwatch-row", first);
    form.requestSubmit();
  }

  const resumed = sessionStorage.getItem("opwatch-row");
  sessionStorage.removeItem("opwatch-row");
  if (resumed !== null && rows.length) move(Number(resumed) + 1);

  function press(key) {
    const control = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
    if (rows.length && (key === "j" || key === "k")) move(key === "j" ? 1 : -1);
    else if (key === "x") currentRow()?.querySelector("[type=checkbox]")?.click();
    else if (form && key in STATE_KEYS) save("state", STATE_KEYS[key]);
    else if (form && key === "m") save("assignee", "me");
    else if (control?.matches("a, button, [type=checkbox]")) control.click();
    else if (control) {
      if (control.form === form) selectCurrentRow();
      control.focus();
    } else return false;
    return true;
  }

  addEventListener("keydown", (event) => {
    const { key, target, ctrlKey, metaKey, altKey, repeat } = event;
    if (key === "Enter" && (ctrlKey || metaKey) && form && target.form === form) return save();
    if (target.matches("input:not([type=checkbox]), textarea, select")) {
      if (key === "Escape") target.blur();
      return;
    }
    // A key that is held down must not dismiss one incident after another.
    if (ctrlKey || metaKey || altKey || key.length > 1 || (repeat && !"jk".includes(key))) return;
    if (press(key)) event.preventDefault();
  });
}
