// Picking. Every line carries the number of the user's call that it stands for, and a line of a backward also
// that of the `grad` that asked for it. Lines of the fused stage lead on to their kernels and buffers.
"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const isBackward = (line) => line.classList.contains("backward");
const valuesOf = (elements, key) => new Set(elements.map((element) => element.dataset[key]).filter(Boolean));

const stages = all("nav input").map((toggle) => {
    const section = document.getElementById(toggle.value);
    const lines = all("p", section);
    return { toggle, section, lines, hasBackward: lines.some(isBackward), lit: [] };
});
const fused = stages.at(-1);
let current = null;

// Before it is differentiated, a line stands for its backward too. After that, the two are kept apart.
function relatives(stage, source, picked) {
    const calls = valuesOf(picked, "call");
    if (!source.hasBackward) {
        return stage.lines.filter(({ dataset }) => calls.has(dataset.call) || calls.has(dataset.sweep));
    }
    if (!stage.hasBackward) {
        const sweeps = valuesOf(picked, "sweep");
        return stage.lines.filter(({ dataset }) => calls.has(dataset.call) || sweeps.has(dataset.call));
    }
    const role = (line) => `${line.dataset.call} ${line.dataset.sweep} ${isBackward(line)}`;
    const roles = new Set(picked.map(role));
    return stage.lines.filter((line) => line.dataset.call && roles.has(role(line)));
}

// All lines are equally tall, so this needs no layout of those that are out of view.
function revealLine(stage, line, block) {
    const scroller = stage.section.querySelector(".scroller");
    const height = parseFloat(getComputedStyle(scroller).getPropertyValue("--line"));
    const top = stage.lines.indexOf(line) * height;
    const visible = top >= scroller.scrollTop && top + height * block <= scroller.scrollTop + scroller.clientHeight;
    if (line && !visible) scroller.scrollTop = top - scroller.clientHeight / 4;
}

function lightDrawings(kernels, buffers) {
    const boxes = all("#kernels button").filter((box) => kernels.has(box.dataset.kernel));
    const edges = all("path").filter(({ dataset }) => kernels.has(dataset.from) || kernels.has(dataset.to));
    const blocks = all("#memory button").filter((block) => buffers.has(block.dataset.buffer));
    for (const element of [...boxes, ...edges, ...blocks]) element.classList.add("lit");
    return boxes;
}

function pick(source, picked, target) {
    for (const element of all(".lit, .picked")) element.classList.remove("lit", "picked");
    target?.classList.add("picked");
    const isLine = target?.matches("p");
    for (const stage of stages) {
        stage.lit = stage === source && !isLine ? picked : relatives(stage, source, picked);
        for (const line of stage.lit) line.classList.add("lit");
        stage.toggle.nextElementSibling.textContent = stage.lit.length || "";
        if (stage === source && isLine) revealLine(stage, target, 1);
        else revealLine(stage, stage.lit[0], Math.min(stage.lit.length, 8));
    }
    const anchors = target ? [...fused.lit, target] : [];
    const [first] = lightDrawings(valuesOf(anchors, "kernel"), valuesOf(anchors, "buffer"));
    if (!target?.closest("#kernels")) first?.scrollIntoView({ block: "nearest", inline: "center" });
    current = isLine ? { stage: source, index: source.lines.indexOf(target) } : null;
}

// The address names the picked line, as in #captured:12, so that it can be passed on.
function pickLine(stage, index) {
    pick(stage, [stage.lines[index]], stage.lines[index]);
    history.replaceState(null, "", `#${stage.section.id}:${index + 1}`);
}

function followAddress() {
    const [name, number] = location.hash.slice(1).split(":");
    const stage = stages.find(({ section }) => section.id === name);
    if (!stage?.lines[number - 1]) return;
    stage.toggle.checked = true;
    showChosenStages();
    pickLine(stage, number - 1);
}

function showChosenStages() {
    for (const stage of stages) {
        const appears = stage.section.hidden && stage.toggle.checked;
        stage.section.hidden = !stage.toggle.checked;
        if (appears) revealLine(stage, stage.lit[0], 1);
    }
}

document.querySelector("main").addEventListener("click", ({ target }) => {
    const line = target.closest("p[data-call]");
    const stage = line && stages.find(({ section }) => section.contains(line));
    if (stage && getSelection().isCollapsed) pickLine(stage, stage.lines.indexOf(line));
});

document.querySelector("footer").addEventListener("click", ({ target }) => {
    const box = target.closest("button");
    const key = box?.dataset.kernel ? "kernel" : "buffer";
    if (box) pick(fused, fused.lines.filter((line) => line.dataset[key] === box.dataset[key]), box);
});

document.addEventListener("keydown", (event) => {
    const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (event.key === "Escape") pick(fused, [], null);
    if (!step || !current?.stage.lines[current.index + step]) return;
    event.preventDefault();
    pickLine(current.stage, current.index + step);
});

function hideCrampedLabels() {
    const blocks = all("#memory button");
    const cramped = blocks.map((block) => block.offsetHeight < 14 || block.offsetWidth < 40);
    blocks.forEach((block, i) => block.classList.toggle("cramped", cramped[i]));
}

document.querySelector("nav").addEventListener("change", showChosenStages);
addEventListener("hashchange", followAddress);
addEventListener("resize", hideCrampedLabels);
showChosenStages();
hideCrampedLabels();
followAddress();
