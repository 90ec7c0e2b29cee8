// Conveniences for forms and buttons. Every page works without them.
"use strict";

// Someone who steps through a list with the keyboard applies the choice with the form's button.
let usingKeyboard = false;
addEventListener("keydown", () => (usingKeyboard = true));
addEventListener("pointerdown", () => (usingKeyboard = false));

addEventListener("change", ({ target }) => {
  const isChoice = target.matches("select, [type=checkbox]");
  if (isChoice && !usingKeyboard && target.form?.hasAttribute("data-applies-itself")) {
    target.form.requestSubmit();
  }
});

// A form that chooses what a page shows must name that, also after Back. A browser would restore
// the choice that led away from the page. Forms that post keep what was typed.
const choosers = [...document.forms].filter((form) => form.getAttribute("method") !== "post");
for (const form of choosers) form.setAttribute("autocomplete", "off");
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) for (const form of choosers) form.reset();
});

async function copy(button) {
  const source = document.getElementById(button.dataset.copy);
  getSelection().selectAllChildren(source);
  // Browsers offer the clipboard's API only over HTTPS, which many labs do without.
  if (navigator.clipboard) await navigator.clipboard.writeText(source.textContent);
  else document.execCommand("copy");
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

addEventListener("click", ({ target }) => {
  if (target.matches("[data-copy]")) copy(target);
  if (target.matches("[data-back]")) history.back();
});
