// Adds what viser's page lacks: frame acknowledgements, clicks and keys. See messages.py.
(() => {
  const CLICK_SLACK = 4; // pixels that a pointer may slip without it being a drag
  const PATIENCE = 120; // screen refreshes, in case a frame cannot be decoded
  const viewer = () => window.__viserMutable;
  const receipt = (number) => viewer().sendMessage({ type: "FrameShown", number });
  // viser would lower the resolution when frames are few, and a resting frame must be exact.
  const fixResolution = () =>
    window.__viserTestpoints?.devSettings.set({ fixedDpr: Math.min(devicePixelRatio, 2) });
  addEventListener("resize", fixResolution);

  window.tilesplat = {
    keys: [], // that the studio listens for

    start() {
      fixResolution();
      // By then the camera has gone to its first view.
      requestAnimationFrame(() =>
        requestAnimationFrame(() => {
          viewer().sendCamera();
          receipt(0);
        }),
      );
    },

    // A hidden tab has no screen refreshes, so it acknowledges nothing and is sent no frames.
    expect(number) {
      const picture = viewer().backgroundMaterial.uniforms.colorMap;
      const before = picture.value;
      const wait = (left) =>
        requestAnimationFrame(() =>
          picture.value !== before || !left ? receipt(number) : wait(left - 1),
        );
      wait(PATIENCE);
    },
  };

  // Before viser's own controls, which would take a space too if one of them was last clicked.
  for (const kind of ["keydown", "keyup"]) {
    const pass = (event) => {
      const key = event.key?.toLowerCase();
      if (!tilesplat.keys.includes(key) || event.ctrlKey || event.metaKey || event.altKey) return;
      if (event.target.matches?.("input:not([type=checkbox]), textarea")) return;
      if (key === " " && tabbed && event.target.matches?.("button, input")) return;
      event.preventDefault();
      event.stopPropagation();
      const steps = key === "," || key === ".";
      if (kind === "keydown" && (steps || !event.repeat)) {
        viewer().sendMessage({ type: "Pressed", key });
      }
    };
    addEventListener(kind, pass, true);
  }
  let tabbed = false; // whether the keyboard, and not a click, chose the control in focus
  addEventListener("keydown", (event) => (tabbed ||= event.key === "Tab"), true);
  addEventListener("pointerdown", () => (tabbed = false), true);

  let pressed = [0, 0];
  addEventListener("pointerdown", (event) => (pressed = [event.clientX, event.clientY]), true);
  for (const kind of ["click", "dblclick"]) {
    addEventListener(kind, (event) => {
      const canvas = viewer()?.canvas;
      const slip = Math.hypot(event.clientX - pressed[0], event.clientY - pressed[1]);
      if (!canvas || !event.target.contains(canvas) || slip > CLICK_SLACK) return;
      const box = canvas.getBoundingClientRect();
      viewer().sendMessage({
        type: "Clicked",
        x: (event.clientX - box.left) / box.width,
        y: (event.clientY - box.top) / box.height,
        double: kind === "dblclick",
      });
    });
  }
})();
