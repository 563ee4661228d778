const filters = ["class", "kind"].map((id) => document.getElementById(id));

// `data-errors` holds pairs CLASS:KIND. An element stays visible if one pair passes both filters.
function applyFilters() {
  const passes = (pair) => pair.split(":").every((value, index) => ["", value].includes(filters[index].value));
  for (const element of document.querySelectorAll("[data-errors]")) {
    element.classList.toggle("filtered", !element.dataset.errors.split(" ").some(passes));
  }
  document.querySelector("output").value = `${document.querySelectorAll("figure:not(.filtered)").length} images`;
}

for (const filter of filters) filter.addEventListener("change", applyFilters);
for (const image of document.querySelectorAll("figure svg")) {
  image.addEventListener("click", () => {
    image.parentElement.classList.toggle("enlarged");
    image.scrollIntoView({ block: "nearest" });
  });
}
applyFilters();
