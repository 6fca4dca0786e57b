"""Agent frameworks run a tool loop: the OpenAI Agents SDK and LangChain."""

import asyncio
import functools
import operator

import agents
import openai
import pytest
import scripted
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from weather import ARGUMENTS, DEGREES, KEY, QUESTION, REPORT, City, Place

agents.set_tracing_disabled(True)


@pytest.fixture(autouse=True)
def no_langsmith(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING_V2", "false")


@pytest.fixture
def asked():
    return []


@pytest.fixture
def get_weather(asked):
    def get_weather(city: City) -> str:
        """Get the weather in a city."""
        asked.append({"city": city})
        return REPORT

    return get_weather


async def run_agent(server, provider_options, stream, **fields):
    """Takes the model's name from the server, as the SDK would read a slash in it as a provider."""
    http_client = openai.DefaultAsyncHttpxClient(trust_env=False)
    options = {"max_retries": 0, "http_client": http_client, "_strict_response_validation": True}
    async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=KEY, **options) as client:
        provider = agents.MultiProvider(openai_client=client, **provider_options)
        agent = agents.Agent(name="Forecaster", model=(await client.models.list()).data[0].id)
        arguments = (agent.clone(**fields), QUESTION)
        config = agents.RunConfig(model_provider=provider, tracing_disabled=True)
        if not stream:
            result = await agents.Runner.run(*arguments, run_config=config, max_turns=2)
        else:
            result = agents.Runner.run_streamed(*arguments, run_config=config, max_turns=2)
            assert [event async for event in result.stream_events()]
        await provider.aclose()
        return result


PROVIDERS = {
    "responses": {},
    "websocket": {"openai_use_responses_websocket": True},
    "chat": {"openai_use_responses": False},
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", PROVIDERS)
class TestAgentsSdk:
    def test_a_tool_loop(self, agent_server, get_weather, asked, api, stream):
        settings = agents.ModelSettings(tool_choice="required", parallel_tool_calls=False)
        fields = {"tools": [agents.function_tool(get_weather)], "model_settings": settings}
        result = asyncio.run(run_agent(agent_server, PROVIDERS[api], stream, **fields))
        assert asked == [ARGUMENTS]
        assert DEGREES in result.final_output

    def test_with_default_settings(self, scripted_server, get_weather, asked, api, stream):
        tools = [agents.function_tool(get_weather)]
        result = asyncio.run(run_agent(scripted_server, PROVIDERS[api], stream, tools=tools))
        assert (asked, result.final_output) == ([ARGUMENTS], scripted.ANSWER)
        assert result.new_items[0].type == "reasoning_item"


@pytest.mark.parametrize("responses", [False, True])
class TestLangChain:
    @pytest.fixture
    def chat(self, agent_server, model, responses):
        url = f"{agent_server.url}/v1"
        return ChatOpenAI(
            model=model, base_url=url, api_key=KEY, max_retries=0, use_responses_api=responses
        )

    @pytest.mark.parametrize("stream", [False, True])
    def test_a_tool_loop(self, chat, get_weather, asked, stream):
        def reply(bound):
            if stream:
                return functools.reduce(operator.add, bound.stream(messages))
            return bound.invoke(messages)

        weather, messages = tool(get_weather), [HumanMessage(QUESTION)]
        first = reply(chat.bind_tools([weather], tool_choice="any", parallel_tool_calls=False))
        (call,) = first.tool_calls
        messages += [first, weather.invoke(call)]
        assert asked == [ARGUMENTS]
        assert DEGREES in reply(chat.bind_tools([weather])).text

    def test_structured_output(self, chat):
        place = chat.with_structured_output(Place).invoke("Which city is the capital of France?")
        assert place == Place(**ARGUMENTS)
