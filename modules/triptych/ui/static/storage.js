// Conversations, kept in the visitor's browser. A record is {id, panel, title, updated, conversation}, where
// `conversation` is the JSON text that Export writes. IndexedDB, because pictures soon outgrow localStorage.
window.triptych = window.triptych || {};

triptych.storage = (() => {
  const STORE = "conversations";
  let opening;

  const done = (request) =>
    new Promise((resolve, reject) => {
      request.onsuccess = () => resolve(request.result);
      request.onerror = () => reject(request.error);
    });

  async function transact(mode, use) {
    if (!opening) {
      const request = indexedDB.open("triptych", 1);
      request.onupgradeneeded = () => request.result.createObjectStore(STORE, { keyPath: "id" });
      opening = done(request);
    }
    const transaction = (await opening).transaction(STORE, mode);
    const request = use(transaction.objectStore(STORE));
    return new Promise((resolve, reject) => {
      transaction.oncomplete = () => resolve(request.result);
      transaction.onabort = () => reject(transaction.error); // a full disk shows only here
    });
  }

  return {
    get: (id) => transact("readonly", (store) => store.get(id)),
    put: (record) => transact("readwrite", (store) => store.put(record)),
    remove: (id) => transact("readwrite", (store) => store.delete(id)),
    async list(panel) {
      const records = await transact("readonly", (store) => store.getAll());
      return records.filter((record) => record.panel === panel).sort((a, b) => b.updated - a.updated);
    },
  };
})();
