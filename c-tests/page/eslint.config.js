import js from "@eslint/js";

export default [
  js.configs.recommended,
  // TypeScript checks that the page's names exist. The tests also use the page's own.
  { rules: { "no-undef": "off", eqeqeq: "error", "no-var": "error", "max-len": ["error", 140] } },
  {
    files: ["src/**/*.js"],
    languageOptions: { sourceType: "script" },
    rules: {
      // The page's scripts share one scope.
      "no-unused-vars": ["error", { vars: "local" }],
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property, message: "Names must stay text." })),
      ],
    },
  },
];
