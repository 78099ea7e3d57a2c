"""Lines of a batch service's output file, in OpenAI's format."""

import json


def format_batch_line(custom_id, content, finish_reason="stop"):
    """Return the JSON line of a request with HTTP status 200, whose completion is `content`."""
    choice = {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}
    response = {"status_code": 200, "request_id": "r", "body": {"choices": [choice]}}
    return json.dumps({"id": "b", "custom_id": custom_id, "response": response, "error": None})
