# The release's own template makes every AWS resource, so this module repeats nothing of it.

locals {
  checksums = {
    for line in regexall("(?m)^([0-9a-f]{64})  (\\S+)", file("${var.release}/SHA256SUMS")) :
    line[1] => line[0]
  }
  damaged = [
    for name, sum in local.checksums : name
    if try(filesha256("${var.release}/${name}"), "") != sum
  ]
  zip = one([for name in keys(local.checksums) : name if endswith(name, ".zip")])

  # Each stack has a folder of its own, so that an upgrade of one deletes nothing of another's.
  # So has each release. A refresh reads the parameters back but not the template's URL, so only
  # CodePrefix can show that CloudFormation has rolled an upgrade back.
  prefix = "nodemedic/${var.cluster_name}/${var.name}/${substr(local.checksums["template.json"], 0, 12)}/"
  ours = {
    ClusterName = var.cluster_name
    CodeBucket  = var.bucket
    CodePrefix  = local.prefix
  }
  declared = jsondecode(file("${var.release}/template.json")).Parameters
  settable = setsubtract(keys(local.declared), keys(local.ours))
  unknown  = setsubtract(keys(var.parameters), local.settable)
}

data "aws_region" "current" {}

data "aws_s3_bucket" "code" {
  bucket = var.bucket

  lifecycle {
    postcondition {
      condition     = self.bucket_region == data.aws_region.current.region
      error_message = "Lambda takes code only from its own region, and the bucket is in ${self.bucket_region}."
    }
  }
}

resource "aws_s3_object" "release" {
  for_each = { zip = local.zip, template = "template.json" }

  bucket = data.aws_s3_bucket.code.bucket
  key    = "${local.prefix}${each.value}"
  source = "${var.release}/${each.value}"

  lifecycle {
    # An upgrade that fails is rolled back to the old zip, which must still be there.
    create_before_destroy = true

    precondition {
      condition     = length(local.damaged) == 0
      error_message = "These files of the release are missing, or do not match SHA256SUMS: ${join(", ", local.damaged)}."
    }
  }
}

resource "aws_cloudformation_stack" "this" {
  name         = var.name
  template_url = "https://${data.aws_s3_bucket.code.bucket_regional_domain_name}/${aws_s3_object.release["template"].key}"
  capabilities = ["CAPABILITY_IAM"]
  parameters   = merge(var.parameters, local.ours)
  tags         = var.tags

  # The functions get their rights in the cluster before they start, and keep them until they end.
  depends_on = [kubernetes_manifest.rbac]

  lifecycle {
    precondition {
      condition     = length(local.unknown) == 0
      error_message = "`parameters` cannot set ${join(", ", local.unknown)}. It takes ${join(", ", local.settable)}."
    }
    precondition {
      condition     = length(setsubtract(var.rbac, local.rbac_files)) == 0
      error_message = "`rbac` takes only ${join(", ", local.rbac_files)}."
    }
  }
}
