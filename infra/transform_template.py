"""Prints what SAM's transform makes of a template, as JSON: transform_template.py TEMPLATE ZIP.

This script runs in the SAM CLI's environment, which has the translator. It calls no service. The
result takes the functions' code from the file ZIP in a bucket, which two new parameters name.
"""

import json
import sys
from pathlib import Path
from typing import Any

import boto3
from samtranslator.parser.parser import Parser
from samtranslator.translator.translator import Translator
from samtranslator.yaml_helper import yaml_parse

WHERE_THE_CODE_IS = {
    "CodeBucket": {
        "Type": "String",
        "Description": "The bucket, in the stack's region, to which you have copied the release.",
        "AllowedPattern": "^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$",
        "ConstraintDescription": "a bucket's name, without s3://",
    },
    "CodePrefix": {
        "Type": "String",
        "Description": "The release's folder in that bucket, such as nodemedic/, if it has one.",
        "AllowedPattern": "^$|^[^/].*/$",
        "ConstraintDescription": "empty, or a folder with a slash at its end and none at its start",
        "Default": "",
    },
}


def transformed(template: dict[str, Any], zip_name: str) -> dict[str, Any]:
    template["Parameters"] |= WHERE_THE_CODE_IS
    # The zip's name is no parameter: an upgrade would keep its old value, and so the old code.
    key = {"Fn::Sub": f"${{CodePrefix}}{zip_name}"}
    template["Globals"]["Function"]["CodeUri"] = {"Bucket": {"Ref": "CodeBucket"}, "Key": key}
    for resource in template["Resources"].values():
        # Only `sam build` reads it.
        if "BuildMethod" in resource.get("Metadata", {}):
            del resource["Metadata"]
    translator = Translator({}, Parser(), boto_session=boto3.Session(region_name="us-east-1"))
    return dict(translator.translate(template, {}))


if __name__ == "__main__":
    source = yaml_parse(Path(sys.argv[1]).read_text())
    print(json.dumps(transformed(source, sys.argv[2]), indent=1))
