// Appended to a profile's page. Uses it as a person would, and leaves the verdict in the title.
const frames = () => [...document.querySelectorAll("#flame div")];
const named = part => frames().find(frame => frame.textContent.includes(part));
const show = name => [...document.querySelectorAll("#kinds button")].find(button => button.textContent.endsWith(name)).click();
const checks = {
  "it opens with the time": () => byId("cost").textContent.startsWith("Faults took") && byId("causes").innerText.includes("first-touch")
    && document.querySelector("#kinds [aria-pressed=true]").textContent.endsWith("fault-time"),
  "counts can be shown": () => (show("minor-faults"), named("second_plugin").title.includes(": 22 (")),
  "names are text": () => named("<img src=x") && !document.querySelector("img") && document.body.innerText.includes("<b>"),
  "search marks frames": () => {
    byId("search").value = " IMG ";
    byId("search").dispatchEvent(new Event("input"));
    return named("<img").classList.contains("match") && byId("matches").textContent.startsWith("11 match");
  },
  "C++ names are shortened": () => Object.entries({
    "operator new(unsigned long)": "operator new",
    "operator delete[](void*)": "operator delete[]",
    "Box<int>::get() &&": "Box::get",
    "void std::sort<int*>(int*, int*)": "std::sort",
    "Text::operator<<(int) const": "Text::operator<<",
    "Less::operator()(int, int) const": "Less::operator()",
    "bool operator< <int>(Box<int>, Box<int>)": "operator<",
    "Flag::operator bool() const": "Flag::operator bool",
    "(anonymous namespace)::Reader::run()": "Reader::run",
    "name[abi:cxx11](int) const::helper(int)": "name::helper",
    "JS:*store byte": "JS:*store byte",
    "[cut off]": "[cut off]",
  }).every(([name, short]) => shortName(name) === short),
  "a click zooms": () => {
    named("<img").click();
    return named("<img").style.width === "100%" && !named("second_plugin") && !byId("reset").hidden;
  },
  "zoom resets": () => (byId("reset").click(), named("second_plugin")),
  "pages and time are drawn": () => document.querySelector("#mappings .strip span") && document.querySelector("#timeline div div"),
  "one measure is shown at a time": () => (show("major-faults"), !named("<img")),
};
document.title = "failed: " + (Object.keys(checks).filter(name => !checks[name]()).join(", ") || "none");
