// Gives each embedded view the height of its content, and the colours of the page around it.

function fit(frame) {
  const page = frame.contentDocument;
  const paint = () => {
    const outer = getComputedStyle(document.body);
    const root = page.documentElement.style;
    root.setProperty("--jp-ui-font-color0", outer.getPropertyValue("--wb-site-ink"));
    root.setProperty("--jp-layout-color0", outer.backgroundColor);
    root.colorScheme = getComputedStyle(frame).colorScheme;
  };
  Object.assign(page.body.style, { margin: 0, padding: 0 });
  new frame.contentWindow.ResizeObserver(() => {
    frame.style.height = `${Math.ceil(page.body.getBoundingClientRect().height)}px`;
  }).observe(page.body);
  new MutationObserver(paint).observe(document.body, { attributeFilter: ["data-theme"] });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", paint);
  paint();
}

// A frame's load event does not bubble, but it can be captured.
document.addEventListener(
  "load",
  ({ target }) => target.matches?.("figure.view iframe") && fit(target),
  true,
);
// This script comes last in the page, so some frames may have loaded already.
for (const frame of document.querySelectorAll("figure.view iframe")) {
  const { readyState, URL } = frame.contentDocument;
  if (readyState === "complete" && URL === "about:srcdoc") fit(frame);
}
