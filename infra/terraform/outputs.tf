output "stack" {
  description = "What to give `nodemedic --stack`."
  value       = "${aws_cloudformation_stack.this.name}@${data.aws_region.current.region}"
}

output "outputs" {
  description = "The template's outputs by name, such as PagerTopicArn and RoleArn."
  value       = aws_cloudformation_stack.this.outputs
}
