"""What every page does when it refreshes, and when the server cannot be reached."""

from playwright.sync_api import expect

JOBS = {"job": {"period": "day", "run": "exit 3"}}

UPDATE_SCRIPT = """async ([before, after]) => {
  const { updateElement } = await import("/static/dom_patch.js");
  const createElement = (innerHTML) => Object.assign(document.createElement("div"), { innerHTML });
  const [element, next] = [before, after].map(createElement);
  document.body.replaceChildren(element);
  const expectedText = next.textContent;
  element.querySelector("details").open = true;
  element.querySelector(".scroll").scrollLeft = 70;
  element.querySelector("input").value = "typed";
  element.querySelector("a").focus();
  const text = element.querySelector("li").firstChild;
  getSelection().setBaseAndExtent(text, 4, text, 11);
  updateElement(element, next);
  return {
    isCurrent: element.textContent === expectedText,
    isOpen: element.querySelector("details").open,
    scrollLeft: element.querySelector(".scroll").scrollLeft,
    value: element.querySelector("input").value,
    focused: document.activeElement.textContent,
    selected: getSelection().toString(),
  };
}"""


def build_fragment(rows, links, version):
    return (
        f"<ul>{''.join(f'<li>{row}</li> ' for row in rows)}</ul>"
        f"<details><summary>{version}</summary></details>"
        f"<div class='scroll'><pre>{version * 999}</pre></div>"
        f"<p>{version} <input name='filter'> {' '.join(f'<a href=/{link}>{link}</a>' for link in links)}</p>"
    )


def test_a_page_updates_and_keeps_its_state_and_reports_a_stopped_server(project, serve, page):
    project.write(JOBS).run("rerun", "job", "20260301", code=1)
    server = serve()
    page.goto(server.link)
    page.goto(server.url + "/jobs/job/instances/20260301")
    page.locator("#attempts").get_by_text("code 3").select_text()
    selected = page.evaluate("getSelection().toString()")
    server.post_json("/api/reruns", {"job": "job", "instance": "20260301"})
    expect(page.locator("[data-log]")).to_have_count(2)
    assert page.evaluate("getSelection().toString()") == selected != ""

    before = build_fragment(["1s: timeout"], "ab", "1")
    after = build_fragment(["a new row", "12s: timeout"], "cba", "2")
    assert page.evaluate(UPDATE_SCRIPT, [before, after]) == {
        "isCurrent": True,
        "isOpen": True,
        "scrollLeft": 70,
        "value": "typed",
        "focused": "a",
        "selected": "timeout",
    }

    page.goto(server.url + "/plan?jobs=job&from=20260301&to=20260301")
    page.get_by_label("Reason").fill("kept")
    server.process.terminate()
    server.process.wait()
    for name in ("Re-run: 1 instance", "Show the plan"):
        page.locator("#error").evaluate("element => element.textContent = ''")
        page.get_by_role("button", name=name).click()
        expect(page.locator("#error")).to_contain_text("The server cannot be reached")
    expect(page.get_by_label("Reason")).to_have_value("kept")
