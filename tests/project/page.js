// page.sh puts this at the end of a page. It clicks as a user would, and leaves its verdict in the document.
"use strict";
{
    const failures = [];
    let passed = 0;
    const expect = (claim, holds) => (holds ? passed++ : failures.push(claim));
    const find = (selector) => [...document.querySelectorAll(selector)];
    const lit = (id) => find(`#${id} .lit`).map((element) => element.textContent).join("\n");
    const line = (id, words) => find(`#${id} p`).find((p) => p.textContent.includes(words));

    expect("the address picks a line", line("captured", "def step(").matches(".picked"));
    expect("strings stay text", !document.getElementById("intruder") && line("captured", "<img id=intruder>"));
    expect("no other file is needed", !find("[src], [href]").length);

    line("captured", "hidden = ").click();
    expect("an op leads to what it became", lit("fused").includes("hidden = tanh("));
    expect("and to its backward", lit("differentiated").includes("backward of step.fg:3"));
    expect("and to nothing else", !lit("fused").includes("cross_entropy"));
    expect("and to its kernel", lit("kernels").includes("tanh"));
    expect("and to its buffer", lit("memory").includes("hidden"));

    document.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowUp" }));
    expect("keys move the pick", lit("captured").includes("linear(x, w1)"));

    line("fused", "backward of step.fg:3 linear").click();
    expect("a backward leads to its op and its grad", /linear\(x, w1\).*\n.*grad\(/.test(lit("captured")));
    expect("and not to the forward", find("#differentiated .lit").every((p) => p.matches(".backward")));

    find("#kernels button").find((box) => box.textContent.includes("linear, tanh")).click();
    expect("a kernel leads to what it fused", lit("captured").includes("hidden = tanh("));

    find("#memory button").find((box) => box.textContent.includes("hidden")).click();
    expect("a buffer leads to its value", /^ *hidden = .*$/.test(lit("fused")));

    const views = document.getElementById("views");
    const wasHidden = views.hidden;
    document.querySelector("input[value=views]").click();
    expect("a stage can be added", wasHidden && views.offsetWidth > 0);

    document.body.appendChild(document.createElement("output")).textContent =
        [`page: ${passed} passed, ${failures.length} failed`, ...failures].join("; ");
}
