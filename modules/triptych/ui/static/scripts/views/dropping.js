// Files that are dropped or pasted anywhere in the window.

/** @param {(files: File[]) => void} take */
export function acceptFiles(take) {
  const showTarget = (/** @type {boolean} */ isShown) =>
    document.getElementById("page")?.toggleAttribute("data-dropping", isShown);
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    showTarget(true);
  });
  addEventListener("dragleave", (event) => event.relatedTarget || showTarget(false));
  addEventListener("drop", (event) => {
    showTarget(false);
    if (!event.dataTransfer?.files.length) return;
    event.preventDefault();
    take([...event.dataTransfer.files]);
  });
  addEventListener("paste", (event) => {
    const { clipboardData: data } = event;
    // Office programs copy a picture of the text beside the text.
    if (!data?.files.length || (data.types.includes("text/html") && data.getData("text/plain").trim())) return;
    event.preventDefault();
    take([...data.files]);
  });
}
