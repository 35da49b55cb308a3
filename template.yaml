AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: nodemedic, serverless remediation for one Kubernetes cluster

Parameters:
  ClusterName:
    Type: String
    Description: The EKS cluster's name, or the kops cluster's full name.
    AllowedPattern: ^[0-9A-Za-z][0-9A-Za-z._-]{0,99}$
    ConstraintDescription: letters, digits, dots, hyphens and underscores
  DryRun:
    Type: String
    Description: true makes every remedy report and change nothing. Our own hooks are still answered.
    AllowedValues: ["true", "false"]
    Default: "false"
  SlackSecretArn:
    Type: String
    Description: Optional. The Secrets Manager secret that holds a Slack bot token and channel, or a webhook URL.
    AllowedPattern: ^$|^arn:aws[a-z-]*:secretsmanager:[a-z0-9-]+:\d{12}:secret:[\w/+=.@-]+$
    ConstraintDescription: empty, or a secret's full ARN
    Default: ""
  SlackMention:
    Type: String
    Description: Whom Slack calls when a person is needed. here, channel, a user id (U...) or a user group id (S...).
    AllowedPattern: ^(here|channel|[UWS][A-Z0-9]{4,})$
    ConstraintDescription: here, channel, or a Slack user or user group id
    Default: here
  SlackInteractive:
    Type: String
    Description: true adds buttons and /nodemedic, through a public Function URL. It needs SlackSecretArn.
    AllowedValues: ["true", "false"]
    Default: "false"
  PagerAllClear:
    Type: String
    Description: true also sends the pager's topic an all-clear when a page no longer needs anybody.
    AllowedValues: ["true", "false"]
    Default: "false"
  MountAlarm:
    Type: String
    Description: Alarm on disks other than the root. It is billed for each CloudWatch agent disk metric in the account.
    AllowedValues: ["true", "false"]
    Default: "true"
  PrometheusSecretArn:
    Type: String
    Description: Optional. The Secrets Manager secret that holds the token or password for the policy's Prometheus URL.
    AllowedPattern: ^$|^arn:aws[a-z-]*:secretsmanager:[a-z0-9-]+:\d{12}:secret:[\w/+=.@-]+$
    ConstraintDescription: empty, or a secret's full ARN
    Default: ""
  PrometheusWorkspaceArn:
    Type: String
    Description: Optional. The Amazon Managed Prometheus workspace that may be queried, and may send alerts to the inbox.
    AllowedPattern: ^$|^arn:aws[a-z-]*:aps:[a-z0-9-]+:\d{12}:workspace/ws-[0-9A-Za-z-]+$
    ConstraintDescription: empty, or a workspace's full ARN
    Default: ""
  DocumentPrefix:
    Type: String
    Description: Optional. Rules may run your SSM documents whose names begin with this, such as nodemedic-, as root on the cluster's nodes.
    AllowedPattern: ^$|^nodemedic-[A-Za-z0-9_.-]{0,90}$
    ConstraintDescription: empty, or nodemedic- and up to 90 more letters, digits, dots, hyphens and underscores
    Default: ""
  UrgentConcurrency:
    Type: String
    Description: The most Lambda slots that queued forced work may take. The default fits an account limit of 10.
    AllowedPattern: ^([2-9]|[1-9][0-9]{1,2}|1000)$
    ConstraintDescription: a whole number from 2 to 1000
    Default: "4"
  MaxMemory:
    Type: String
    Description: The most memory that any function gets, in MB. Some new accounts allow only 512.
    AllowedValues: ["512", "1024", "1769"]
    Default: "1769"
  SubnetIds:
    Type: String
    Description: Optional, for a private endpoint. Comma-separated subnets with a route to the cluster, AWS APIs and Slack.
    AllowedPattern: ^$|^subnet-[0-9a-f]+(,subnet-[0-9a-f]+)*$
    ConstraintDescription: empty, or subnet ids with commas and no spaces
    Default: ""
  SecurityGroupIds:
    Type: String
    Description: With SubnetIds. Comma-separated security groups that the cluster's API admits on port 443.
    AllowedPattern: ^$|^sg-[0-9a-f]+(,sg-[0-9a-f]+)*$
    ConstraintDescription: empty, or security group ids with commas and no spaces
    Default: ""
  ClusterEndpoint:
    Type: String
    Description: kops only. The API server's https URL.
    AllowedPattern: ^$|^https://[A-Za-z0-9.:-]+/?$
    ConstraintDescription: empty, or an https URL without a path
    Default: ""
  ClusterCa:
    Type: String
    Description: kops only. The cluster's CA certificates in base64, as in a kubeconfig.
    AllowedPattern: ^[A-Za-z0-9+/=]*$
    MaxLength: 4096
    ConstraintDescription: empty, or up to 4,096 characters of base64
    Default: ""
  ClusterId:
    Type: String
    Description: kops only. aws-iam-authenticator's clusterID, where it is not the cluster's name.
    AllowedPattern: ^[0-9A-Za-z._-]*$
    ConstraintDescription: empty, or letters, digits, dots, hyphens and underscores
    Default: ""

Rules:
  SubnetsNeedSecurityGroups:
    RuleCondition: !Not [!Equals [!Ref SubnetIds, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref SecurityGroupIds, ""]]
        AssertDescription: SubnetIds needs SecurityGroupIds.
  InteractiveNeedsSlack:
    RuleCondition: !Equals [!Ref SlackInteractive, "true"]
    Assertions:
      - Assert: !Not [!Equals [!Ref SlackSecretArn, ""]]
        AssertDescription: SlackInteractive needs SlackSecretArn.
  EndpointNeedsCa:
    RuleCondition: !Not [!Equals [!Ref ClusterEndpoint, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref ClusterCa, ""]]
        AssertDescription: ClusterEndpoint needs ClusterCa.

Conditions:
  IsEks: !Equals [!Ref ClusterEndpoint, ""]
  IsKops: !Not [!Condition IsEks]
  HasLeastMemory: !Equals [!Ref MaxMemory, "512"]
  HasSlack: !Not [!Equals [!Ref SlackSecretArn, ""]]
  IsInteractive: !And [!Equals [!Ref SlackInteractive, "true"], !Condition HasSlack]
  SendsAllClears: !Equals [!Ref PagerAllClear, "true"]
  WatchesMounts: !Equals [!Ref MountAlarm, "true"]
  HasPrometheusSecret: !Not [!Equals [!Ref PrometheusSecretArn, ""]]
  HasWorkspace: !Not [!Equals [!Ref PrometheusWorkspaceArn, ""]]
  RunsDocuments: !Not [!Equals [!Ref DocumentPrefix, ""]]
  InVpc: !And
    - !Not [!Equals [!Ref SubnetIds, ""]]
    - !Not [!Equals [!Ref SecurityGroupIds, ""]]

Globals:
  Function:
    CodeUri: functions
    Runtime: python3.13
    Architectures: [x86_64]
    # Lambda gives CPU in proportion to memory; the functions need the CPU.
    MemorySize: !If [HasLeastMemory, 512, 1024]
    Environment:
      Variables:
        POWERTOOLS_SERVICE_NAME: nodemedic
        # Otherwise a cold start searches every installed package for a plugin.
        PYDANTIC_DISABLE_PLUGINS: __all__
        NODEMEDIC_STACK: !Ref AWS::StackName
        NODEMEDIC_PARTITION: !Ref AWS::Partition
        NODEMEDIC_CLUSTER: !Ref ClusterName
        NODEMEDIC_CLUSTER_ENDPOINT: !Ref ClusterEndpoint
        NODEMEDIC_CLUSTER_CA_PARAMETER: !If [IsKops, !Ref ClusterCaParameter, ""]
        NODEMEDIC_CLUSTER_ID: !Ref ClusterId
        NODEMEDIC_DRY_RUN: !Ref DryRun
        NODEMEDIC_TABLE: !Ref Table
        NODEMEDIC_FOLLOW_UP_QUEUE: !Ref FollowUpQueue
        NODEMEDIC_URGENT_QUEUE: !Ref UrgentQueue
        NODEMEDIC_NOTICE_QUEUE: !Ref NoticeQueue
        NODEMEDIC_EVENT_DEAD_LETTERS: !Ref EventDeadLetters
        NODEMEDIC_PAGER_TOPIC: !Ref PagerTopic
        NODEMEDIC_PAGER_ALL_CLEAR: !Ref PagerAllClear
        NODEMEDIC_SLACK_INTERACTIVE: !Ref SlackInteractive
        NODEMEDIC_CLEAN_DOCUMENT: !Ref CleanHostDocument
        NODEMEDIC_GROW_DOCUMENT: !Ref GrowDiskDocument
        NODEMEDIC_DOCUMENT_PREFIX: !Ref DocumentPrefix
        NODEMEDIC_PROMETHEUS_SECRET: !Ref PrometheusSecretArn
        NODEMEDIC_PROMETHEUS_WORKSPACE: !Ref PrometheusWorkspaceArn

Resources:
  # Functions. The last three stay outside the VPC: they need Slack and never the cluster.

  EventsFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile, ContextPath: ., WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-events
      Description: Turns an event into an incident and takes its first steps
      Handler: nodemedic.handlers.events.handler
      Role: !GetAtt MedicRole.Arn
      Timeout: 180
      RecursiveLoop: Allow
      LoggingConfig: {LogGroup: !Ref Logs}
      VpcConfig: !If
        - InVpc
        - SubnetIds: !Split [",", !Ref SubnetIds]
          SecurityGroupIds: !Split [",", !Ref SecurityGroupIds]
        - !Ref AWS::NoValue
      DeadLetterQueue: {Type: SQS, TargetArn: !GetAtt EventDeadLetters.Arn}
      Events:
        Rule:
          Type: EventBridgeRule
          Properties:
            # The pattern requires no detail fields in a warning, so a malformed one still
            # arrives and is kept. nodemedic.drill is the source of `nodemedic drill`.
            Pattern:
              $or:
                - source: [nodemedic.drill]
                  detail-type: [EC2 Spot Instance Interruption Warning]
                - source: [aws.ec2]
                  detail-type:
                    - EC2 Spot Instance Interruption Warning
                    - EC2 Instance Rebalance Recommendation
                    - EC2 Capacity Reservation Instance Interruption Warning
                    - Capacity Block Expiration Warning
                    - Capacity Block Reservation Expiration Warning
                # No remedy reads that a new instance is pending or has been launched, and in a
                # wave of replacements those events would take Lambda slots from the drains.
                - source: [aws.ec2]
                  detail-type: [EC2 Instance State-change Notification]
                  detail:
                    state: [{anything-but: pending}]
                - source: [aws.autoscaling]
                  detail-type: [EC2 Instance Launch Successful]
                  detail:
                    Origin: [{anything-but: EC2}, {exists: false}]
                - source: [aws.autoscaling]
                  detail-type:
                    - EC2 Instance-terminate Lifecycle Action
                    - EC2 Instance Launch Unsuccessful
                - source: [aws.health]
                  detail:
                    service: [EC2]
                    eventTypeCategory: [scheduledChange, issue]
                - source: [aws.arc-zonal-shift]
                  detail-type: [{anything-but: AWS API Call via CloudTrail}]
                - source: [aws.cloudwatch]
                  detail-type:
                    - CloudWatch Alarm State Change
                    - CloudWatch Alarm Contributor State Change
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt InboxQueue.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
        Topic:
          Type: SNS
          Properties:
            Topic: !Ref InboxTopic

  AlarmActionPermission:
    Type: AWS::Lambda::Permission
    Properties:
      FunctionName: !Ref EventsFunction
      Action: lambda:InvokeFunction
      Principal: lambda.alarms.cloudwatch.amazonaws.com
      SourceAccount: !Ref AWS::AccountId
      SourceArn: !Sub arn:${AWS::Partition}:cloudwatch:${AWS::Region}:${AWS::AccountId}:alarm:*

  # Under a low Lambda limit, most events of a wave are throttled and retried too late. This
  # rule puts a copy of each into a queue, from which they are taken ten at a time.
  WaveRule:
    Type: AWS::Events::Rule
    Properties:
      Description: A copy of each event that dooms a node
      EventPattern:
        $or:
          - source: [aws.ec2]
            detail-type:
              - EC2 Spot Instance Interruption Warning
              - EC2 Capacity Reservation Instance Interruption Warning
          - source: [aws.autoscaling]
            detail-type: [EC2 Instance-terminate Lifecycle Action]
      Targets:
        - {Id: urgent, Arn: !GetAtt UrgentQueue.Arn}

  UrgentFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile, ContextPath: ., WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-urgent
      Description: Takes a wave of warnings in batches, and goes on with forced work after a wait
      Handler: nodemedic.handlers.urgent.handler
      Role: !GetAtt MedicRole.Arn
      # Short, because the queue's visibility timeout must be at least this long.
      Timeout: 20
      # The default gives one whole CPU, for ten concurrent drains.
      MemorySize: !Ref MaxMemory
      RecursiveLoop: Allow
      LoggingConfig: {LogGroup: !Ref Logs}
      VpcConfig: !If
        - InVpc
        - SubnetIds: !Split [",", !Ref SubnetIds]
          SecurityGroupIds: !Split [",", !Ref SecurityGroupIds]
        - !Ref AWS::NoValue
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt UrgentQueue.Arn
            # A larger batch needs a batching window, for which Lambda may wait 20 s.
            BatchSize: 10
            ScalingConfig: {MaximumConcurrency: !Ref UrgentConcurrency}
            FunctionResponseTypes: [ReportBatchItemFailures]

  FollowUpFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile, ContextPath: ., WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-follow-up
      Description: Goes on with chosen work after a wait, or takes it over from a dead worker
      Handler: nodemedic.handlers.follow_up.handler
      Role: !GetAtt MedicRole.Arn
      Timeout: 180
      # It feeds its own queue by design; loop detection would cut a drain after 16 hops.
      RecursiveLoop: Allow
      LoggingConfig: {LogGroup: !Ref Logs}
      VpcConfig: !If
        - InVpc
        - SubnetIds: !Split [",", !Ref SubnetIds]
          SecurityGroupIds: !Split [",", !Ref SecurityGroupIds]
        - !Ref AWS::NoValue
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt FollowUpQueue.Arn
            BatchSize: 5
            # Caps chosen work, so that Lambda has concurrency left for forced work.
            ScalingConfig: {MaximumConcurrency: 2}
            FunctionResponseTypes: [ReportBatchItemFailures]

  SweepFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile, ContextPath: ., WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-sweep
      Description: Looks for what no event announces, and for overdue work
      Handler: nodemedic.handlers.sweep.handler
      Role: !GetAtt MedicRole.Arn
      Timeout: 120
      MemorySize: 512
      LoggingConfig: {LogGroup: !Ref Logs}
      VpcConfig: !If
        - InVpc
        - SubnetIds: !Split [",", !Ref SubnetIds]
          SecurityGroupIds: !Split [",", !Ref SecurityGroupIds]
        - !Ref AWS::NoValue
      # The next minute's sweep is the retry.
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}
      Events:
        EveryMinute:
          Type: Schedule
          Properties:
            Schedule: rate(1 minute)

  ManualFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile, ContextPath: ., WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-manual
      Description: Answers the on-call's requests
      Handler: nodemedic.handlers.manual.handler
      Role: !GetAtt MedicRole.Arn
      Timeout: 120
      LoggingConfig: {LogGroup: !Ref Logs}
      VpcConfig: !If
        - InVpc
        - SubnetIds: !Split [",", !Ref SubnetIds]
          SecurityGroupIds: !Split [",", !Ref SecurityGroupIds]
        - !Ref AWS::NoValue
      Environment:
        Variables:
          NODEMEDIC_ROLE: !GetAtt MedicRole.Arn
          NODEMEDIC_TOPIC_KEY: !GetAtt TopicKey.Arn
          NODEMEDIC_SLACK_URL: !If [IsInteractive, !GetAtt SlackFunctionUrl.FunctionUrl, ""]
          NODEMEDIC_MOUNT_ALARM: !Ref MountAlarm
          NODEMEDIC_SECURITY_GROUPS: !If [InVpc, !Ref SecurityGroupIds, ""]
          NODEMEDIC_INBOX_QUEUE: !Ref InboxQueue
          NODEMEDIC_FOLLOW_UP_DEAD_LETTERS: !Ref FollowUpDeadLetters
          NODEMEDIC_NOTICE_DEAD_LETTERS: !Ref NoticeDeadLetters
      Events:
        DailyDoctor:
          Type: Schedule
          Properties:
            Schedule: rate(1 day)
            Input: '{"command": "doctor", "announce": true}'

  NotifierFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile, ContextPath: ., WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-notifier
      Description: Tells Slack
      Handler: nodemedic.handlers.notifier.handler
      Role: !GetAtt NotifierRole.Arn
      Timeout: 40
      MemorySize: 512
      # A notification inherits its incident's hop count, so loop detection could drop it.
      RecursiveLoop: Allow
      LoggingConfig: {LogGroup: !Ref Logs}
      Environment:
        Variables:
          NODEMEDIC_NOTICE_DEAD_LETTERS: !Ref NoticeDeadLetters
          NODEMEDIC_SLACK_SECRET: !Ref SlackSecretArn
          NODEMEDIC_SLACK_MENTION: !Ref SlackMention
          NODEMEDIC_SLACK_URL: !If [IsInteractive, !GetAtt SlackFunctionUrl.FunctionUrl, ""]
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt NoticeQueue.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]

  # The sweep reserves this function's concurrency. Reserving it here would fail the deploy
  # under a low account limit.
  SlackFunction:
    Type: AWS::Serverless::Function
    Condition: IsInteractive
    Metadata: {BuildMethod: makefile, ContextPath: ., WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-slack
      Description: Verifies a click or a command from Slack, and queues it
      Handler: nodemedic.handlers.slack.handler
      Role: !GetAtt SlackRole.Arn
      Timeout: 5
      # The default gives one whole CPU, since even a cold start has to answer within 3 s.
      MemorySize: !Ref MaxMemory
      LoggingConfig: {LogGroup: !Ref Logs}
      Environment:
        Variables:
          NODEMEDIC_SLACK_SECRET: !Ref SlackSecretArn
          NODEMEDIC_SLACK_QUEUE: !Ref SlackQueue

  # Slack cannot use IAM auth, so the URL is public and the function checks Slack's signature.
  # With FunctionUrlConfig, `sam deploy --guided` would ask about that even with Slack off, and
  # abort on the default answer. Keep these three logical ids: a new one would change the URL.
  SlackFunctionUrl:
    Type: AWS::Lambda::Url
    Condition: IsInteractive
    Properties:
      TargetFunctionArn: !Ref SlackFunction
      AuthType: NONE

  SlackFunctionUrlPublicPermissions:
    Type: AWS::Lambda::Permission
    Condition: IsInteractive
    Properties:
      FunctionName: !Ref SlackFunction
      Action: lambda:InvokeFunctionUrl
      Principal: "*"
      FunctionUrlAuthType: NONE

  SlackFunctionURLInvokeAllowPublicAccess:
    Type: AWS::Lambda::Permission
    Condition: IsInteractive
    Properties:
      FunctionName: !Ref SlackFunction
      Action: lambda:InvokeFunction
      Principal: "*"
      InvokedViaFunctionUrl: true

  SlackRequestsFunction:
    Type: AWS::Serverless::Function
    Condition: IsInteractive
    Metadata: {BuildMethod: makefile, ContextPath: ., WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-requests
      Description: Checks who has asked in Slack, passes the request to the manual function, and answers
      Handler: nodemedic.handlers.slack_requests.handler
      Role: !GetAtt SlackRequestsRole.Arn
      Timeout: 180
      RecursiveLoop: Allow
      LoggingConfig: {LogGroup: !Ref Logs}
      Environment:
        Variables:
          NODEMEDIC_SLACK_SECRET: !Ref SlackSecretArn
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt SlackQueue.Arn
            BatchSize: 1
            ScalingConfig: {MaximumConcurrency: 2}

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /nodemedic/${AWS::StackName}
      RetentionInDays: 30

  # State and messages

  Table:
    Type: AWS::DynamoDB::Table
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: kind, AttributeType: S}
        - {AttributeName: name, AttributeType: S}
      KeySchema:
        - {AttributeName: kind, KeyType: HASH}
        - {AttributeName: name, KeyType: RANGE}
      TimeToLiveSpecification: {AttributeName: expires, Enabled: true}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}
      SSESpecification: {SSEEnabled: true}

  # While a CA is rotated there are two certificates, which overflow Lambda's 4 KB of variables.
  ClusterCaParameter:
    Type: AWS::SSM::Parameter
    Condition: IsKops
    Properties:
      Description: !Sub The CA certificates of the cluster ${ClusterName}, in base64
      Type: String
      Value: !Ref ClusterCa

  InboxQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: 190
      RedrivePolicy: {deadLetterTargetArn: !GetAtt EventDeadLetters.Arn, maxReceiveCount: 10}

  EventDeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600

  FollowUpQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: 190
      RedrivePolicy: {deadLetterTargetArn: !GetAtt FollowUpDeadLetters.Arn, maxReceiveCount: 20}

  UrgentQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      # A batch that Lambda fails to deliver is retried after this, well within a spot warning.
      VisibilityTimeout: 20
      # The events function gets a head start, so a lone warning is not worked on twice.
      DelaySeconds: 2
      RedrivePolicy: {deadLetterTargetArn: !GetAtt FollowUpDeadLetters.Arn, maxReceiveCount: 40}

  UrgentQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref UrgentQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt UrgentQueue.Arn
            Condition:
              ArnEquals: {"aws:SourceArn": !GetAtt WaveRule.Arn}

  FollowUpDeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600

  # FIFO with one message group: one notifier at a time, so posts need no lock and
  # Slack's Retry-After holds back the whole queue.
  NoticeQueue:
    Type: AWS::SQS::Queue
    Properties:
      FifoQueue: true
      SqsManagedSseEnabled: true
      VisibilityTimeout: 45
      RedrivePolicy: {deadLetterTargetArn: !GetAtt NoticeDeadLetters.Arn, maxReceiveCount: 20}

  NoticeDeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      FifoQueue: true
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600

  # No dead-letter queue: a late request is useless, and the user is told that it came too late.
  SlackQueue:
    Type: AWS::SQS::Queue
    Condition: IsInteractive
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: 190
      MessageRetentionPeriod: 1500

  # CloudWatch cannot publish to a topic under the AWS-managed key, so the topics have their own.
  TopicKey:
    Type: AWS::KMS::Key
    Properties:
      Description: !Sub Encrypts the topics of ${AWS::StackName}
      EnableKeyRotation: true
      KeyPolicy:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {AWS: !Sub "arn:${AWS::Partition}:iam::${AWS::AccountId}:root"}
            Action: kms:*
            Resource: "*"
          - Effect: Allow
            Principal: {Service: cloudwatch.amazonaws.com}
            Action: [kms:Decrypt, kms:GenerateDataKey*]
            Resource: "*"
          # A role that may publish to a topic, such as a lifecycle hook's notification role,
          # needs no separate permission for the key. The AWS-managed key allows the same.
          - Effect: Allow
            Principal: {AWS: "*"}
            Action: [kms:Decrypt, kms:GenerateDataKey*]
            Resource: "*"
            Condition:
              StringEquals:
                kms:CallerAccount: !Ref AWS::AccountId
                kms:ViaService: !Sub sns.${AWS::Region}.amazonaws.com
          - !If
            - HasWorkspace
            - Effect: Allow
              Principal: {Service: aps.amazonaws.com}
              Action: [kms:Decrypt, kms:GenerateDataKey*]
              Resource: "*"
            - !Ref AWS::NoValue

  InboxTopic:
    Type: AWS::SNS::Topic
    Properties:
      KmsMasterKeyId: !Ref TopicKey

  InboxTopicPolicy:
    Type: AWS::SNS::TopicPolicy
    Condition: HasWorkspace
    Properties:
      Topics: [!Ref InboxTopic]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: Workspace
            Effect: Allow
            Principal: {Service: aps.amazonaws.com}
            Action: [sns:Publish, sns:GetTopicAttributes]
            Resource: !Ref InboxTopic
            Condition:
              ArnEquals: {"aws:SourceArn": !Ref PrometheusWorkspaceArn}
          # This policy replaces the topic's default one, which let the account's alarms publish.
          - Sid: Alarms
            Effect: Allow
            Principal: {Service: cloudwatch.amazonaws.com}
            Action: sns:Publish
            Resource: !Ref InboxTopic
            Condition:
              StringEquals: {"aws:SourceAccount": !Ref AWS::AccountId}

  PagerTopic:
    Type: AWS::SNS::Topic
    Properties:
      KmsMasterKeyId: !Ref TopicKey

  # Permissions. docs/permissions.md gives the reason for each.

  MedicRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}
      ManagedPolicyArns: !If
        - InVpc
        - - !Sub arn:${AWS::Partition}:iam::aws:policy/service-role/AWSLambdaVPCAccessExecutionRole
        - !Ref AWS::NoValue
      Policies:
        - PolicyName: own-stack
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt Logs.Arn
              - Effect: Allow
                Action:
                  - dynamodb:GetItem
                  - dynamodb:BatchGetItem
                  - dynamodb:PutItem
                  - dynamodb:BatchWriteItem
                  - dynamodb:DeleteItem
                  - dynamodb:Query
                Resource: !GetAtt Table.Arn
              - Effect: Allow
                Action:
                  - sqs:SendMessage
                  - sqs:ReceiveMessage
                  - sqs:DeleteMessage
                  - sqs:ChangeMessageVisibility
                  - sqs:GetQueueAttributes
                Resource:
                  - !GetAtt InboxQueue.Arn
                  - !GetAtt FollowUpQueue.Arn
                  - !GetAtt UrgentQueue.Arn
                  - !GetAtt EventDeadLetters.Arn
                  - !GetAtt FollowUpDeadLetters.Arn
                  - !GetAtt NoticeDeadLetters.Arn
              - Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt NoticeQueue.Arn
              - Effect: Allow
                Action: [sns:Publish, sns:ListSubscriptionsByTopic]
                Resource: !Ref PagerTopic
              - Effect: Allow
                Action: [kms:Decrypt, kms:GenerateDataKey*]
                Resource: !GetAtt TopicKey.Arn
              - Effect: Allow
                Action: lambda:InvokeFunction
                Resource: !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-notifier
              - !If
                - IsInteractive
                - Effect: Allow
                  Action: [lambda:GetFunctionConcurrency, lambda:PutFunctionConcurrency]
                  Resource: !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-slack
                - !Ref AWS::NoValue
              - Effect: Allow
                Action: events:PutEvents
                Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
                Condition:
                  StringEquals: {"events:source": [nodemedic, nodemedic.drill]}
              - Effect: Allow
                Action: ssm:SendCommand
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:document/${CleanHostDocument}
              - Effect: Allow
                Action: ssm:SendCommand
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:document/${GrowDiskDocument}
              # SendCommand also needs a right on the instance, which only this cluster's have.
              - !If
                - RunsDocuments
                - Effect: Allow
                  Action: [ssm:DescribeDocument, ssm:SendCommand]
                  Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:document/${DocumentPrefix}*
                - !Ref AWS::NoValue
              # SSM has no resource type for a command, so these cannot be narrowed.
              - !If
                - RunsDocuments
                - Effect: Allow
                  Action: [ssm:ListCommands, ssm:ListCommandInvocations, ssm:CancelCommand]
                  Resource: "*"
                - !Ref AWS::NoValue
        - PolicyName: read
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action:
                  - arc-zonal-shift:GetManagedResource
                  - autoscaling:DescribeAutoScalingGroups
                  - autoscaling:DescribeAutoScalingInstances
                  - autoscaling:DescribeInstanceRefreshes
                  - autoscaling:DescribeLaunchConfigurations
                  - autoscaling:DescribeLifecycleHooks
                  - autoscaling:DescribeScalingActivities
                  - cloudwatch:DescribeAlarms
                  - cloudwatch:GetMetricData
                  - cloudwatch:ListMetrics
                  - ec2:DescribeAvailabilityZones
                  - ec2:DescribeCapacityReservations
                  - ec2:DescribeInstances
                  - ec2:DescribeInstanceStatus
                  - ec2:DescribeInstanceTypes
                  - ec2:DescribeLaunchTemplateVersions
                  - ec2:DescribeSpotPriceHistory
                  - ec2:DescribeVolumes
                  - ec2:DescribeVolumesModifications
                  - elasticloadbalancing:DescribeTargetHealth
                  - events:DescribeRule
                  - events:ListRuleNamesByTarget
                  - lambda:GetAccountSettings
                  - pricing:GetProducts
                  - servicequotas:GetServiceQuota
                  - ssm:DescribeInstanceInformation
                  - ssm:GetCommandInvocation
                Resource: "*"
              # A role cannot name itself, and CloudFormation may shorten the stack's name in it.
              - Effect: Allow
                Action: iam:SimulatePrincipalPolicy
                Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/*-MedicRole*
              - Effect: Allow
                Action: eks:DescribeCluster
                Resource: !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}
              - !If
                - IsKops
                - Effect: Allow
                  Action: ssm:GetParameter
                  Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/${ClusterCaParameter}
                - !Ref AWS::NoValue
              - !If
                - HasPrometheusSecret
                - Effect: Allow
                  Action: secretsmanager:GetSecretValue
                  Resource: !Ref PrometheusSecretArn
                - !Ref AWS::NoValue
              - !If
                - HasWorkspace
                - Effect: Allow
                  Action: aps:QueryMetrics
                  Resource: !Ref PrometheusWorkspaceArn
                - !Ref AWS::NoValue
        - PolicyName: this-cluster
          # A JSON string, because the cluster's name is part of a condition's key and
          # CloudFormation substitutes only in values.
          PolicyDocument: !Sub |
            {
              "Version": "2012-10-17",
              "Statement": [
                {
                  "Effect": "Allow",
                  "Action": ["eks:DescribeNodegroup", "eks:DescribeUpdate", "eks:UpdateNodegroupConfig"],
                  "Resource": "arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:nodegroup/${ClusterName}/*"
                },
                {
                  "Effect": "Allow",
                  "Action": [
                    "autoscaling:CompleteLifecycleAction",
                    "autoscaling:RecordLifecycleActionHeartbeat",
                    "autoscaling:PutLifecycleHook",
                    "autoscaling:DeleteLifecycleHook",
                    "autoscaling:UpdateAutoScalingGroup",
                    "autoscaling:DetachInstances",
                    "autoscaling:SuspendProcesses",
                    "autoscaling:ResumeProcesses",
                    "autoscaling:TerminateInstanceInAutoScalingGroup"
                  ],
                  "Resource": "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*",
                  "Condition": {"Null": {"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "false"}}
                },
                {
                  "Effect": "Allow",
                  "Action": [
                    "autoscaling:SuspendProcesses",
                    "autoscaling:ResumeProcesses",
                    "autoscaling:TerminateInstanceInAutoScalingGroup"
                  ],
                  "Resource": "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*",
                  "Condition": {"StringEquals": {"aws:ResourceTag/eks:cluster-name": "${ClusterName}"}}
                },
                {
                  "Effect": "Allow",
                  "Action": ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"],
                  "Resource": "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*",
                  "Condition": {"Null": {"aws:ResourceTag/aws-node-termination-handler/managed": "false"}}
                },
                {
                  "Effect": "Allow",
                  "Action": "ec2:RebootInstances",
                  "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*",
                  "Condition": {"Null": {"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "false"}}
                },
                {
                  "Effect": "Allow",
                  "Action": "ec2:ModifyVolume",
                  "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:volume/*",
                  "Condition": {
                    "Null": {"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "false", "aws:ResourceTag/ebs.csi.aws.com/cluster": "true", "aws:ResourceTag/CSIVolumeName": "true", "aws:ResourceTag/kubernetes.io/created-for/pv/name": "true"}
                  }
                },
                {
                  "Effect": "Allow",
                  "Action": "ec2:ModifyVolume",
                  "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:volume/*",
                  "Condition": {
                    "StringEquals": {"aws:ResourceTag/eks:cluster-name": "${ClusterName}"},
                    "Null": {"aws:ResourceTag/ebs.csi.aws.com/cluster": "true", "aws:ResourceTag/CSIVolumeName": "true", "aws:ResourceTag/kubernetes.io/created-for/pv/name": "true"}
                  }
                },
                {
                  "Effect": "Allow",
                  "Action": "ssm:SendCommand",
                  "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*",
                  "Condition": {"Null": {"ssm:resourceTag/kubernetes.io/cluster/${ClusterName}": "false"}}
                }
              ]
            }

  NotifierRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}
      Policies:
        - PolicyName: notify
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt Logs.Arn
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:Query, dynamodb:PutItem, dynamodb:BatchWriteItem]
                Resource: !GetAtt Table.Arn
              - Effect: Allow
                Action:
                  - sqs:ReceiveMessage
                  - sqs:DeleteMessage
                  - sqs:ChangeMessageVisibility
                  - sqs:GetQueueAttributes
                Resource: !GetAtt NoticeQueue.Arn
              - Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt NoticeDeadLetters.Arn
              - !If
                - HasSlack
                - Effect: Allow
                  Action: secretsmanager:GetSecretValue
                  Resource: !Ref SlackSecretArn
                - !Ref AWS::NoValue

  SlackRole:
    Type: AWS::IAM::Role
    Condition: IsInteractive
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}
      Policies:
        - PolicyName: verify-and-queue
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt Logs.Arn
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource: !Ref SlackSecretArn
              - Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt SlackQueue.Arn

  SlackRequestsRole:
    Type: AWS::IAM::Role
    Condition: IsInteractive
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}
      Policies:
        - PolicyName: ask-and-answer
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt Logs.Arn
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource: !Ref SlackSecretArn
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes]
                Resource: !GetAtt SlackQueue.Arn
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:Query, dynamodb:PutItem]
                Resource: !GetAtt Table.Arn
              - Effect: Allow
                Action: lambda:InvokeFunction
                Resource: !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-manual

  AccessEntry:
    Type: AWS::EKS::AccessEntry
    Condition: IsEks
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt MedicRole.Arn
      Type: STANDARD
      Username: nodemedic
      KubernetesGroups: [nodemedic]

  # Disks

  RootDiskAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A node's fullest disk stays above the kubelet's own clean-up at 85%
      ComparisonOperator: GreaterThanThreshold
      Threshold: 87
      EvaluationPeriods: 3
      TreatMissingData: notBreaching
      Metrics:
        - Id: disk
          Period: 60
          ReturnData: true
          Expression: !Sub >-
            SELECT MAX(node_filesystem_utilization)
            FROM SCHEMA(ContainerInsights, ClusterName, InstanceId, NodeName)
            WHERE ClusterName = '${ClusterName}'
            GROUP BY ClusterName, InstanceId, NodeName ORDER BY MAX() DESC

  MountDiskAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: WatchesMounts
    Properties:
      AlarmDescription: A disk other than the root, as the CloudWatch agent reports it, is filling
      ComparisonOperator: GreaterThanThreshold
      Threshold: 87
      EvaluationPeriods: 3
      TreatMissingData: notBreaching
      Metrics:
        - Id: disk
          Period: 60
          ReturnData: true
          # Read-only and in-memory filesystems look full by nature, and a shared one would
          # alarm once for every node.
          Expression: >-
            SELECT MAX(disk_used_percent) FROM CWAgent
            WHERE "path" != '/' AND fstype != 'squashfs' AND fstype != 'erofs'
            AND fstype != 'overlay' AND fstype != 'tmpfs' AND fstype != 'devtmpfs'
            AND fstype != 'nfs' AND fstype != 'nfs4' AND fstype != 'lustre'
            GROUP BY InstanceId, "path" ORDER BY MAX() DESC

  CleanHostDocument:
    Type: AWS::SSM::Document
    Properties:
      DocumentType: Command
      UpdateMethod: NewVersion
      Content:
        schemaVersion: "2.2"
        description: Frees space on one filesystem of a Kubernetes node
        # No pattern allows a quote, so a value cannot escape the single quotes below.
        parameters:
          Mount:
            type: String
            allowedPattern: ^/[A-Za-z0-9_./@:+-]*$
          FullAt:
            type: String
            allowedPattern: ^[0-9]*$
            default: ""
          Roots:
            type: String
            allowedPattern: ^[A-Za-z0-9_./@:+ -]*$
            default: ""
          KeepImages:
            type: String
            allowedPattern: ^[A-Za-z0-9_./@:+* -]*$
            default: ""
          MinAgeMinutes:
            type: String
            allowedPattern: ^[0-9]+$
          InUse:
            type: String
            allowedPattern: ^[A-Za-z0-9_./@:+ -]*$
            default: ""
        mainSteps:
          - name: clean
            action: aws:runShellScript
            inputs:
              timeoutSeconds: "900"
              runCommand:
                - "#!/bin/bash"
                - export MOUNT='{{ Mount }}' ROOTS='{{ Roots }}' KEEP_IMAGES='{{ KeepImages }}'
                - export MIN_AGE_MIN='{{ MinAgeMinutes }}' IN_USE='{{ InUse }}' FULL_AT='{{ FullAt }}'
                # BEGIN infra/clean-host.sh
                - |
                  set -uo pipefail
                  set -f
                  : "${MOUNT:?}" "${MIN_AGE_MIN:?}"
                  IMAGE_STORE=${IMAGE_STORE:-/var/lib/containerd}
                  JOURNAL_DIR=${JOURNAL_DIR:-/var/log/journal}
                  MOUNTINFO=${MOUNTINFO:-/proc/[0-9]*/mountinfo}
                  used_bytes() { df --output=used -B1 -- "$MOUNT" | tail -n 1 | tr -d ' '; }
                  device() { stat -c %d -- "$1" 2>/dev/null; }
                  on_mount() { [ -e "$1" ] && [ "$(device "$1/")" = "$(device "$MOUNT/")" ]; }
                  within() { [[ "$1/" == "${2%/}/"* ]]; }
                  filesystems() {
                    timeout 30 df -a -l --output=pcent,fstype,source,target 2>/dev/null | awk '
                      $1 ~ /%$/ && $2 !~ /^(squashfs|erofs|iso9660)$/ && $3 ~ /^\// && NF == 4 {
                        rank = length($4) + ($4 ~ /\/kubelet\/pods\//) * 10000 + ($4 ~ /\/kubelet\/plugins\//) * 20000
                        if (!($3 in best) || rank < best[$3]) { best[$3] = rank; line[$3] = ($1 + 0) " " $4 }
                      }
                      END { for (disk in line) print line[disk] }' | sort -rn
                  }
                  mounts_to_clean() {
                    local full
                    full=$([ -z "${FULL_AT:-}" ] || filesystems | awk -v least="$FULL_AT" '$1 >= least { print $2 }')
                    if [ -z "$full" ]; then echo "$MOUNT"; else grep -Ev '/kubelet/(pods|plugins)/' <<<"$full"; fi
                  }
                  if command -v crictl >/dev/null; then
                    images_in_use() { crictl ps -a -o json; }
                    remove_image() { crictl rmi "$@"; }
                    list_images() {
                      crictl images -v | awk '
                        /^ID: /                     { if (line) print line; line = $2 }
                        /^(RepoTags|RepoDigests): / { line = line " " $2 }
                        /^Pinned: true/             { line = line " pinned" }
                        END                         { if (line) print line }'
                    }
                  else
                    images_in_use() { ctr -n k8s.io containers list | awk 'NR > 1 { print "\"" $2 "\"" }'; }
                    remove_image() { ctr -n k8s.io images remove --sync "$@"; }
                    list_images() {
                      ctr -n k8s.io images list | awk '
                        NR == 1 { next }
                        { names[$3] = names[$3] ($3 in seen ? "," : "") $1; seen[$3] }
                        $NF ~ /io\.cri-containerd\.pinned=pinned/ { pinned[$3] = " pinned" }
                        END { for (digest in names) print names[digest] pinned[digest] }'
                    }
                  fi
                  clean_images() {
                    on_mount "$IMAGE_STORE" || return 0
                    local used ids names name pattern
                    if ! used=$(images_in_use 2>/dev/null); then
                      echo "skipped=images: neither crictl nor ctr can list the containers"
                      return 0
                    fi
                    list_images | while read -r ids names; do
                      for name in $names ${ids//,/ }; do
                        [[ $name == pinned || $used == *"$name\""* ]] && continue 2
                        for pattern in 'pause[:@]*' '*/pause' '*/pause[:@-]*' ${KEEP_IMAGES:-}; do
                          [[ $name == $pattern || ${name%[:@]*} == $pattern ]] && continue 3
                        done
                      done
                      name=${names:-${ids//,/ }}
                      remove_image ${ids//,/ } >/dev/null </dev/null && echo "removed=image ${name%% *}"
                    done
                  }
                  clean_journals() {
                    if on_mount "$JOURNAL_DIR"; then
                      journalctl --vacuum-time="${MIN_AGE_MIN}min" >/dev/null 2>&1
                    fi
                  }
                  mounted_paths() {
                    local top number
                    top=$(stat -c %m -- "$MOUNT/")
                    number=$(findmnt -n -o MAJ:MIN -T "$MOUNT" | tail -n 1 | tr -d ' ')
                    set +f
                    cat $MOUNTINFO 2>/dev/null | awk -v top="${top%/}" -v number="$number" '
                      { print $5 } $3 == number { print top $4 }' | sort -u | sed 's/\\040/ /g'
                    set -f
                    for path in ${IN_USE:-}; do realpath -m -- "$path"; done
                  }
                  clean_folders() {
                    local root folder path mounted
                    mounted=$(mounted_paths)
                    for root in ${ROOTS:-}; do
                      root=${root%/}
                      if [ "$(realpath -e -- "$root" 2>/dev/null)" != "$root" ] || ! on_mount "$root"; then
                        echo "skipped=$root: missing, behind a symlink or on another filesystem"
                        continue
                      fi
                      while IFS= read -r -d '' folder; do
                        [[ $folder == *[$'\n\t\\']* ]] && continue
                        on_mount "$folder" || continue
                        while IFS= read -r path; do
                          within "$path" "$folder" && continue 2
                        done <<<"$mounted"
                        path=$(find "$folder" -xdev -mmin "-$MIN_AGE_MIN" -print -quit) || continue
                        [ -z "$path" ] && rm -rf --one-file-system -- "$folder" && echo "removed=$folder"
                      done < <(find "$root" -xdev -mindepth 1 -maxdepth 1 -type d -print0)
                    done
                  }
                  [ -d "$MOUNT" ] || { echo "$MOUNT is not a folder on this node" >&2; exit 1; }
                  for MOUNT in $(mounts_to_clean); do
                    echo "cleaned=$MOUNT"
                    before=$(used_bytes)
                    { clean_images; clean_journals; clean_folders; } | awk 'NR <= 50'
                    after=$(used_bytes)
                    echo "freed_bytes=$((before > after ? before - after : 0))"
                    timeout 120 du -x -B1 --max-depth=3 -- "$MOUNT" 2>/dev/null |
                      sort -rn | awk 'NR > 1 && NR <= 6 { sub(/\t/, " "); print "largest=" $0 }'
                  done
                  filesystems | awk 'NR <= 10 { print "filesystem=" $0 }'
                  exit 0
                # END infra/clean-host.sh

  GrowDiskDocument:
    Type: AWS::SSM::Document
    Properties:
      DocumentType: Command
      UpdateMethod: NewVersion
      Content:
        schemaVersion: "2.2"
        description: Reports the device beneath a filesystem of a Kubernetes node, or extends that filesystem
        # No pattern allows a quote, so a value cannot escape the single quotes below.
        parameters:
          Mount:
            type: String
            allowedPattern: ^/[A-Za-z0-9_./@:+-]*$
          FullAt:
            type: String
            allowedPattern: ^[0-9]*$
            default: ""
          GrowTo:
            type: String
            allowedPattern: ^[0-9]*$
            default: ""
        mainSteps:
          - name: grow
            action: aws:runShellScript
            inputs:
              timeoutSeconds: "600"
              runCommand:
                - "#!/bin/bash"
                - export MOUNT='{{ Mount }}' FULL_AT='{{ FullAt }}' GROW_TO='{{ GrowTo }}'
                # BEGIN infra/grow-disk.sh
                - |
                  set -uo pipefail
                  set -f
                  : "${MOUNT:?}"
                  SYS=${SYS:-/sys}
                  DEV=${DEV:-/dev}
                  WAIT=${WAIT:-120}
                  export TMPDIR=${RUN:-/run} LC_ALL=C PATH="$PATH:/usr/sbin:/sbin"
                  refuse() { echo "refused=$1"; echo "detail=${2:-}"; exit 0; }
                  fail() { echo "$1" >&2; exit 1; }
                  mounted() { findmnt -n -r -o "$1" -T "$2" | tail -n 1; }
                  attribute() { tr -d '\n' 2>/dev/null <"$1" | sed 's/ *$//'; }
                  bytes() { echo $(($(attribute "$1") * 512)); }
                  used() { df --output=pcent -- "$MOUNT" | tail -n 1 | tr -dc 0-9; }
                  fullest() {
                    timeout 30 df -a -l --output=pcent,fstype,source,target 2>/dev/null | awk -v least="$FULL_AT" '
                      $1 + 0 >= least && $2 !~ /^(squashfs|erofs|iso9660)$/ && $3 ~ /^\// && NF == 4 &&
                        $4 !~ /\/kubelet\/(pods|plugins)\// { print $1 + 0, length($4), $4 }' |
                      sort -k1,1rn -k2,2n | awk 'NR == 1 { print $3 }'
                  }
                  is_a_pods() {
                    local own
                    for own in / /var/lib/kubelet /var/lib/containerd; do
                      [ "$(mounted MAJ:MIN "$own")" = "$number" ] && return 1
                    done
                    findmnt -n -r -o MAJ:MIN,TARGET | awk -v number="$number" '
                      $1 == number && $2 ~ /\/kubelet\/(plugins\/|pods\/[^\/]+\/volumes\/)/ { found = 1 }
                      END { exit !found }'
                  }
                  disks_beneath() {
                    local one below
                    below=$(ls "$1/slaves" 2>/dev/null)
                    for one in $below; do disks_beneath "$(realpath "$1/slaves/$one")"; done
                    if [ -e "$1/partition" ]; then disks_beneath "${1%/*}"; elif [ -z "$below" ]; then echo "$1"; fi
                  }
                  is_instance_store() {
                    local one
                    for one in $(disks_beneath "$1"); do
                      [[ $(attribute "$one/device/model") == *"Instance Storage"* ]] || return 1
                    done
                  }
                  is_last_partition() {
                    local one
                    for one in $(find "$disk" -mindepth 2 -maxdepth 2 -name start); do
                      [ "$(attribute "$one")" -le "$(attribute "$device/start")" ] || return 1
                    done
                  }
                  filesystem_bytes() {
                    if [ "$fstype" = xfs ]; then
                      xfs_info "$MOUNT" | sed -nE 's/^data .*bsize=([0-9]+) +blocks=([0-9]+).*/\1 * \2/p'
                    else
                      dumpe2fs -h "$DEV/${device##*/}" 2>/dev/null |
                        awk '/^Block count:/ { n = $3 } /^Block size:/ { size = $3 } END { if (n) print n " * " size }'
                    fi
                  }
                  extend() {
                    local said status
                    exec 9>"$TMPDIR/nodemedic-grow.lock" && flock 9
                    SECONDS=0
                    until [ "$(bytes "$disk/size")" -ge "$GROW_TO" ]; do
                      [ "$SECONDS" -lt "$WAIT" ] || fail "the kernel does not see the new size of ${disk##*/}"
                      sleep 1
                    done
                    if [ -n "$partition" ]; then
                      said=$(growpart "$DEV/${disk##*/}" "$partition" 2>&1)
                      status=$?
                      [ "$status" = 0 ] || [[ $status == 1 && $said == *NOCHANGE* ]] || fail "growpart: $said"
                    fi
                    if [ "$fstype" = xfs ]; then
                      said=$(xfs_growfs -d "$MOUNT" 2>&1) || fail "xfs_growfs: $said"
                    else
                      said=$(resize2fs "$DEV/${device##*/}" 2>&1) || fail "resize2fs: $said"
                    fi
                  }
                  full=$([ -z "${FULL_AT:-}" ] || fullest)
                  MOUNT=${full:-$MOUNT}
                  [ -d "$MOUNT" ] || refuse not_a_disk "$MOUNT is not a folder on this node"
                  MOUNT=$(mounted TARGET "$MOUNT")
                  number=$(mounted MAJ:MIN "$MOUNT")
                  fstype=$(mounted FSTYPE "$MOUNT")
                  echo "mount=$MOUNT"
                  device=$(realpath -e "$SYS/dev/block/$number" 2>/dev/null) || refuse not_a_disk "it is $fstype"
                  if [[ $MOUNT =~ /kubelet/(pods|plugins)/ ]] || is_a_pods; then refuse pods_volume; fi
                  is_instance_store "$device" && refuse instance_store
                  disk=$device partition=$(attribute "$device/partition") start=0 table=
                  if [ -n "$partition" ]; then
                    disk=${device%/*} start=$(bytes "$device/start")
                    table=$(blkid -p -o value -s PTTYPE "$DEV/${disk##*/}")
                  fi
                  [ "$(disks_beneath "$device")" = "$disk" ] || refuse not_one_volume "${disk##*/} is RAID or LVM"
                  case $fstype in
                    xfs) programs="xfs_info xfs_growfs" ;;
                    ext3 | ext4) programs="dumpe2fs resize2fs" ;;
                    *) refuse unsupported "its filesystem is $fstype" ;;
                  esac
                  for program in $programs ${partition:+growpart}; do
                    command -v "$program" >/dev/null || refuse missing_program "$program"
                  done
                  [ -z "$partition" ] || is_last_partition || refuse unsupported "another partition follows it"
                  [ -z "${GROW_TO:-}" ] || extend
                  size=$(filesystem_bytes)
                  [ -n "$size" ] || fail "the size of the filesystem on ${device##*/} cannot be read"
                  echo "disk=${disk##*/}"
                  echo "serial=$(attribute "$disk/device/serial")"
                  echo "table=$table"
                  echo "disk_bytes=$(bytes "$disk/size")"
                  echo "ends_at=$((start + size))"
                  echo "used=$(used)"
                # END infra/grow-disk.sh

  # Alarms on nodemedic itself. They publish directly to the pager topic, so they work even
  # when nodemedic is down.

  DeadLetterAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Dead letters are waiting. Run nodemedic doctor, mend the cause, then nodemedic redrive.
      AlarmActions: [!Ref PagerTopic]
      OKActions: !If [SendsAllClears, [!Ref PagerTopic], !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      EvaluationPeriods: 1
      TreatMissingData: notBreaching
      Metrics:
        - {Id: waiting, Expression: "SUM(METRICS())", ReturnData: true}
        - Id: events
          ReturnData: false
          MetricStat:
            Period: 60
            Stat: Maximum
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateNumberOfMessagesVisible
              Dimensions: [{Name: QueueName, Value: !GetAtt EventDeadLetters.QueueName}]
        - Id: followups
          ReturnData: false
          MetricStat:
            Period: 60
            Stat: Maximum
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateNumberOfMessagesVisible
              Dimensions: [{Name: QueueName, Value: !GetAtt FollowUpDeadLetters.QueueName}]
        - Id: notices
          ReturnData: false
          MetricStat:
            Period: 60
            Stat: Maximum
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateNumberOfMessagesVisible
              Dimensions: [{Name: QueueName, Value: !GetAtt NoticeDeadLetters.QueueName}]

  ErrorAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: nodemedic's functions keep failing. Run nodemedic doctor and read the log group.
      AlarmActions: [!Ref PagerTopic]
      OKActions: !If [SendsAllClears, [!Ref PagerTopic], !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      EvaluationPeriods: 3
      DatapointsToAlarm: 2
      TreatMissingData: notBreaching
      Metrics:
        - {Id: errors, Expression: "SUM(METRICS())", ReturnData: true}
        - Id: caught
          ReturnData: false
          MetricStat:
            Period: 300
            Stat: Sum
            Metric:
              Namespace: nodemedic
              MetricName: Errors
              Dimensions: [{Name: service, Value: nodemedic}, {Name: stack, Value: !Ref AWS::StackName}]
        - Id: events
          ReturnData: false
          MetricStat:
            Period: 300
            Stat: Sum
            Metric:
              Namespace: AWS/Lambda
              MetricName: Errors
              Dimensions: [{Name: FunctionName, Value: !Ref EventsFunction}]
        - Id: followups
          ReturnData: false
          MetricStat:
            Period: 300
            Stat: Sum
            Metric:
              Namespace: AWS/Lambda
              MetricName: Errors
              Dimensions: [{Name: FunctionName, Value: !Ref FollowUpFunction}]
        - Id: urgent
          ReturnData: false
          MetricStat:
            Period: 300
            Stat: Sum
            Metric:
              Namespace: AWS/Lambda
              MetricName: Errors
              Dimensions: [{Name: FunctionName, Value: !Ref UrgentFunction}]
        - Id: notices
          ReturnData: false
          MetricStat:
            Period: 300
            Stat: Sum
            Metric:
              Namespace: AWS/Lambda
              MetricName: Errors
              Dimensions: [{Name: FunctionName, Value: !Ref NotifierFunction}]

  SilentSweepAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: No sweep has reached the cluster for ten minutes. Run nodemedic doctor.
      AlarmActions: [!Ref PagerTopic]
      OKActions: !If [SendsAllClears, [!Ref PagerTopic], !Ref AWS::NoValue]
      Namespace: nodemedic
      MetricName: Sweeps
      Dimensions: [{Name: service, Value: nodemedic}, {Name: stack, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region}
      DashboardBody: !Sub |
        {"start": "-PT3H", "widgets": [
          {"type": "metric", "width": 12, "height": 6, "properties": {
            "title": "GPUs allocated and used, cluster", "region": "${AWS::Region}", "period": 900,
            "metrics": [
              ["nodemedic", "GpusTotal", "service", "nodemedic", "stack", "${AWS::StackName}"],
              ["nodemedic", "GpusAllocated", "service", "nodemedic", "stack", "${AWS::StackName}"],
              ["ContainerInsights", "node_gpu_utilization", "ClusterName", "${ClusterName}", {"label": "Utilisation (%)", "yAxis": "right"}]]}},
          {"type": "metric", "width": 6, "height": 6, "properties": {
            "title": "GPUs allocated, per node", "region": "${AWS::Region}", "period": 300,
            "metrics": [[{"id": "q", "expression": "SELECT MAX(node_gpu_usage_total) FROM SCHEMA(ContainerInsights, ClusterName, InstanceId, NodeName) WHERE ClusterName = '${ClusterName}' GROUP BY NodeName ORDER BY MAX() DESC LIMIT 50"}]]}},
          {"type": "metric", "width": 6, "height": 6, "properties": {
            "title": "GPU utilisation (%), per node", "region": "${AWS::Region}", "period": 300,
            "metrics": [[{"id": "q", "expression": "SELECT AVG(node_gpu_utilization) FROM SCHEMA(ContainerInsights, ClusterName, InstanceId, NodeName) WHERE ClusterName = '${ClusterName}' GROUP BY NodeName ORDER BY AVG() ASC LIMIT 50"}]]}},
          {"type": "metric", "width": 12, "height": 6, "properties": {
            "title": "Each node's fullest disk (%)", "region": "${AWS::Region}", "period": 300,
            "metrics": [[{"id": "q", "expression": "SELECT MAX(node_filesystem_utilization) FROM SCHEMA(ContainerInsights, ClusterName, InstanceId, NodeName) WHERE ClusterName = '${ClusterName}' GROUP BY NodeName ORDER BY MAX() DESC LIMIT 10"}]]}},
          {"type": "metric", "width": 12, "height": 6, "properties": {
            "title": "Fullest other disks (%)", "region": "${AWS::Region}", "period": 300,
            "metrics": [[{"id": "q", "expression": "SELECT MAX(disk_used_percent) FROM CWAgent WHERE \"path\" != '/' AND fstype != 'squashfs' GROUP BY InstanceId, \"path\" ORDER BY MAX() DESC LIMIT 10"}]]}},
          {"type": "metric", "width": 12, "height": 6, "properties": {
            "title": "Incidents by remedy and outcome", "region": "${AWS::Region}", "period": 300, "stacked": true,
            "metrics": [[{"id": "q", "expression": "SEARCH('{nodemedic,service,stack,remedy,outcome} MetricName=\"Incidents\" stack=\"${AWS::StackName}\"', 'Sum', 300)"}]]}},
          {"type": "metric", "width": 12, "height": 6, "properties": {
            "title": "Seconds from notice", "region": "${AWS::Region}", "period": 300,
            "metrics": [
              ["nodemedic", "NoticeToCordon", "service", "nodemedic", "stack", "${AWS::StackName}", {"stat": "Maximum", "label": "to cordon, worst"}],
              ["nodemedic", "NoticeToEmpty", "service", "nodemedic", "stack", "${AWS::StackName}", {"stat": "p50", "label": "to empty, median"}],
              ["nodemedic", "NoticeToEmpty", "service", "nodemedic", "stack", "${AWS::StackName}", {"stat": "Maximum", "label": "to empty, worst"}]]}},
          {"type": "metric", "width": 12, "height": 4, "properties": {
            "title": "nodemedic: sweeps and errors", "region": "${AWS::Region}", "period": 300, "stat": "Sum",
            "metrics": [
              ["nodemedic", "Sweeps", "service", "nodemedic", "stack", "${AWS::StackName}"],
              ["nodemedic", "Errors", "service", "nodemedic", "stack", "${AWS::StackName}"]]}},
          {"type": "alarm", "width": 12, "height": 4, "properties": {
            "title": "nodemedic: health",
            "alarms": ["${DeadLetterAlarm.Arn}", "${ErrorAlarm.Arn}", "${SilentSweepAlarm.Arn}"]}}
        ]}

Outputs:
  PagerTopicArn:
    Description: Subscribe a pager here. It gets "needs a person" and nodemedic's own alarms.
    Value: !Ref PagerTopic
  RoleArn:
    Description: The role that talks to the cluster. On kops, map it to the group nodemedic.
    Value: !GetAtt MedicRole.Arn
  InboxTopicArn:
    Description: Optional. Point alarms or lifecycle hooks here instead of at EventBridge.
    Value: !Ref InboxTopic
  InboxQueueArn:
    Description: Optional. Point lifecycle hooks here instead of at EventBridge.
    Value: !GetAtt InboxQueue.Arn
  SlackUrl:
    Condition: IsInteractive
    Description: Where Slack sends clicks and commands. nodemedic slack-manifest prints it in its place.
    Value: !GetAtt SlackFunctionUrl.FunctionUrl
  ManualFunctionName:
    Description: The function that the nodemedic command invokes.
    Value: !Ref ManualFunction
