# The release's own RBAC files, object by object.

locals {
  rbac_files = [for name in fileset("${var.release}/infra", "rbac*.yaml") : trimsuffix(name, ".yaml")]
  objects = {
    for object in flatten([
      for name in setintersection(var.rbac, local.rbac_files) :
      provider::kubernetes::manifest_decode_multi(file("${var.release}/infra/${name}.yaml"))
    ]) : "${object.kind}/${object.metadata.name}" => object
  }
}

resource "kubernetes_manifest" "namespace" {
  for_each = { for key, object in local.objects : key => object if object.kind == "Namespace" }
  manifest = each.value
}

resource "kubernetes_manifest" "rbac" {
  for_each   = { for key, object in local.objects : key => object if object.kind != "Namespace" }
  manifest   = each.value
  depends_on = [kubernetes_manifest.namespace]
}
