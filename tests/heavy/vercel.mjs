// A streamed tool loop through each of the SDK's providers. Prints each final text.
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [baseURL, name] = process.argv.slice(2);
const options = { baseURL, apiKey: "none" };
const openai = createOpenAI(options);
const get_temperature = tool({
  description: "Get the current temperature in a city.",
  inputSchema: z.object({ city: z.string() }),
  execute: async ({ city }) => `It is 17 degrees in ${city}.`,
});
const texts = [];
for (const model of [openai(name), openai.chat(name), createAnthropic(options)(name)]) {
  const asked = { prompt: "What is the temperature in Oslo?", temperature: 0, maxOutputTokens: 120 };
  texts.push(await streamText({ model, tools: { get_temperature }, stopWhen: stepCountIs(3), ...asked }).text);
}
console.log(JSON.stringify(texts));
